"""TIFF stacks, and folders of TIFF slices."""
