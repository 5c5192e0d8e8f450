"""What each instruction does: `table` leads to one file for each family."""
