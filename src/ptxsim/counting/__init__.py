"""What does a launch spend? Sectors, wavefronts, overlap and the rest."""
