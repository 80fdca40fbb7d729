"""Volumes larger than memory: MTVNet a block at a time, on Dask, into multiscale OME-Zarr."""

from __future__ import annotations

from collections.abc import Sequence

from ..io import Source
from ..plan import Plan
from ..request import Request


def fits_blocks(sources: Sequence[Source], request: Request, plan: Plan) -> bool:
    """Whether each block of the result follows from its own neighbourhood in one 3D input."""
    return plan.by_boxes and len(sources[0].frames) == 1 and not request.adapt_minutes
