"""Transforms for TorchIO and MONAI. Each needs its library, which nothing else here does."""
