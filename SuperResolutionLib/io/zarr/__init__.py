"""OME-Zarr, for volumes larger than memory."""
