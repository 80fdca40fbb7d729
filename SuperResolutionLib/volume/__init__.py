"""Voxels and where they lie: grids, intensity scales, resampling and tiling."""
