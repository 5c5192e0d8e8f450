"""From PTX text to basic blocks of straight code, with every variable at an address."""
