"""What is worked out from whole scans before any tile is solved."""
