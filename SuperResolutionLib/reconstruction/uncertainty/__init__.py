"""Each voxel's expected error, from local statistics of a solved tile and a small model that was fitted to errors."""
