"""Moved to `zarr.ome`."""

import sys

from .zarr import ome
from .zarr.ome import *  # noqa: F403

sys.modules[__name__] = ome
