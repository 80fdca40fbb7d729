"""MTVNet: a tiled 3D transformer with several levels of context."""
