"""Between volumes and what a Python caller holds: a path, a SimpleITK or nibabel image, an array or a tensor."""

from __future__ import annotations

import copy
import os
import sys
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from ..errors import SuperResolutionError
from ..volume.grid import LPS_TO_RAS, Grid
from .images import from_image, to_image
from .reading import open_source
from .source import Reading, Source


def as_source(image: Any, name: str, spacing: ArrayLike | None = None, affine: ArrayLike | None = None) -> Source:
    """Arrays and tensors are [i, j, k] or [channel, i, j, k]. `affine` takes (i, j, k) to RAS mm, as nibabel's does."""
    if spacing is not None and not (np.size(spacing) in (1, 3) and (np.asarray(spacing) > 0).all()):
        raise SuperResolutionError("input_spacing takes one positive number of millimetres, or three (i, j, k)")
    spacing_ijk = None if spacing is None else tuple(np.broadcast_to(spacing, 3).tolist())
    if isinstance(image, str | os.PathLike | sitk.Image):
        if affine is not None or (spacing_ijk and isinstance(image, sitk.Image)):
            raise SuperResolutionError(f"{name} has a geometry of its own; leave out affine and input_spacing")
        return (
            from_image(image, name) if isinstance(image, sitk.Image) else open_source(image, input_spacing=spacing_ijk)
        )
    if _is_nibabel(image):
        voxels = np.asanyarray(image.dataobj).T
    elif isinstance(image, np.ndarray) or _is_tensor(image):
        voxels = _as_array(image)
        voxels = voxels.swapaxes(-1, -3) if voxels.ndim > 2 else voxels
    else:
        raise TypeError(f"{name} must be a path, a SimpleITK or nibabel image, an array or a tensor, not {type(image)}")
    if voxels.ndim not in (3, 4):
        raise SuperResolutionError(f"{name} has {voxels.ndim} dimensions; give a 3D or 4D image")
    affine = getattr(image, "affine", None) if affine is None else affine
    if affine is None and spacing_ijk is None:
        raise SuperResolutionError(f"{name} has no geometry; give input_spacing or affine, or an image that has one")
    matrix = np.eye(4) if affine is None else _as_array(affine)
    if matrix.shape != (4, 4):
        raise SuperResolutionError(f"the affine of {name} is not 4 x 4")
    reading = Reading(name, spacing_ijk)
    grid = reading.grid(voxels.shape[-3:], LPS_TO_RAS @ matrix)
    frames = np.ascontiguousarray(voxels, reading.voxel_type(voxels.dtype)).reshape(-1, *grid.shape)
    return Source.of(list(frames), grid, name, frame_step=1.0 if voxels.ndim == 4 else None)


def as_kind_of(image: Any, source: Source) -> Any:
    """A path gives a SimpleITK image."""
    if isinstance(image, str | os.PathLike | sitk.Image):
        return to_image(source)
    voxels, affine = source.stacked()[0 if source.frame_step is None else ...], affine_of(source.grid)
    if _is_nibabel(image):
        return _to_nibabel(image, voxels.T, affine)
    voxels = np.ascontiguousarray(voxels.swapaxes(-1, -3))
    if isinstance(image, np.ndarray):
        return voxels.astype(image.dtype, copy=False)
    torch = sys.modules["torch"]
    tensor = torch.from_numpy(voxels).to(image.device, image.dtype)
    if hasattr(image, "affine") and hasattr(image, "meta"):  # MONAI's MetaTensor
        return type(image)(tensor, meta={**copy.deepcopy(image.meta), "affine": torch.from_numpy(affine)})
    return tensor


def affine_of(grid: Grid) -> np.ndarray:
    return LPS_TO_RAS @ grid.ijk_to_lps


def _to_nibabel(image: Any, voxels: np.ndarray, affine: np.ndarray) -> Any:
    made = type(image)(voxels, affine, image.header)
    if hasattr(image, "get_sform") and image.affine is not None:  # nibabel would forget which spaces they were in
        new_to_old = np.linalg.solve(image.affine, affine)
        for kind in ("qform", "sform"):
            form, code = getattr(image, f"get_{kind}")(coded=True)
            if code:
                getattr(made, f"set_{kind}")(form @ new_to_old, int(code), update_affine=False)
            elif image.header["qform_code"] or image.header["sform_code"]:
                made.header[f"{kind}_code"] = 0
    return made


def _is_nibabel(image: Any) -> bool:
    return hasattr(image, "dataobj") and hasattr(image, "affine")


def _is_tensor(image: Any) -> bool:
    return "torch" in sys.modules and isinstance(image, sys.modules["torch"].Tensor)


def _as_array(values: Any) -> np.ndarray:
    if not _is_tensor(values):
        return np.asarray(values)
    is_half = values.is_floating_point() and values.element_size() < 4  # numpy has no bfloat16
    return np.asarray((values.float() if is_half else values).detach().cpu().numpy())
