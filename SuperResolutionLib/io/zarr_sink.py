"""Moved to `zarr.sink`."""

import sys

from .zarr import sink
from .zarr.sink import *  # noqa: F403

sys.modules[__name__] = sink
