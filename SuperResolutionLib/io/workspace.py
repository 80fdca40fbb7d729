"""Moved to `zarr.workspace`."""

import sys

from .zarr import workspace
from .zarr.workspace import *  # noqa: F403

sys.modules[__name__] = workspace
