"""Moved to `zarr.blocks`."""

import sys

from .zarr import blocks
from .zarr.blocks import *  # noqa: F403

sys.modules[__name__] = blocks
