"""From the --region option to points in patient space."""

from __future__ import annotations

import json
from itertools import product
from pathlib import Path

import numpy as np

from ..errors import SuperResolutionError
from ..volume.grid import LPS_TO_RAS, Grid, as_box, box_shape


def region_corners(region: str | tuple[tuple[int | None, int | None], ...], grid: Grid) -> np.ndarray:
    """[8, 3], in LPS mm."""
    if isinstance(region, str):
        return _roi_corners(Path(region))
    ends = [slice(*side).indices(size)[:2] for side, size in zip(region[::-1], grid.shape, strict=True)]
    box = as_box(*zip(*ends, strict=True))
    if min(box_shape(box)) < 1:
        size = " x ".join(map(str, grid.size_ijk))
        raise SuperResolutionError(f"the region holds none of the input's {size} voxels; ranges are START:STOP, from 0")
    return grid.cropped(box).corners_lps()


def _roi_corners(path: Path) -> np.ndarray:
    try:
        (roi,) = (markup for markup in json.loads(path.read_bytes())["markups"] if markup["type"] == "ROI")
        offsets = np.array(list(product((-0.5, 0.5), repeat=3))) * roi["size"]
        corners = roi["center"] + offsets @ np.reshape(roi.get("orientation", np.eye(3)), (3, 3)).T
    except (ValueError, LookupError, TypeError) as error:
        raise SuperResolutionError(f"{path.name} does not hold one ROI as Slicer saves it (.mrk.json)") from error
    return corners @ LPS_TO_RAS[:3, :3] if roi.get("coordinateSystem") == "RAS" else corners
