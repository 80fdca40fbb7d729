"""Between volumes and what a Python caller holds: a path, an array, a tensor, or an image of another library."""

from __future__ import annotations

import copy
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from ..errors import SuperResolutionError
from ..volume.grid import LPS_TO_RAS, Grid
from ..volume.labels import Segmentation
from .images import from_image, to_image
from .reading import open_source
from .segmentation import open_segmentation, segmentation_of
from .segmentation.images import as_image, layers_of
from .source import Form, Reading, Source
from .spaces import in_space_of
from .units import millimetres_per

_KINDS = "a path, an array, a tensor, or an image of SimpleITK, nibabel or TorchIO"


def as_source(
    image: Any, name: str, spacing: ArrayLike | None = None, affine: ArrayLike | None = None, **choices: Any
) -> Source:
    """Arrays and tensors are [i, j, k] or [channel, i, j, k]. `affine` takes (i, j, k) to RAS mm, as nibabel's does.

    `choices` are those of `open_source`, for a path.
    """
    if is_placed_array(image):
        image, affine = image
    if spacing is not None and not (np.size(spacing) in (1, 3) and (np.asarray(spacing) > 0).all()):
        raise SuperResolutionError("input_spacing takes one positive number of millimetres, or three (i, j, k)")
    spacing_ijk = None if spacing is None else tuple(np.broadcast_to(spacing, 3).tolist())
    if (is_path(image) and affine is not None) or (
        isinstance(image, sitk.Image) and (affine is not None or spacing_ijk)
    ):
        raise SuperResolutionError(f"{name} has a geometry of its own; leave out affine and input_spacing")
    if is_path(image):
        return open_source(image, input_spacing=spacing_ijk, **choices)
    if chosen := [option for option, value in choices.items() if value is not None]:
        raise SuperResolutionError(f"{chosen[0]} chooses within a file or a folder, and {name} is neither")
    if isinstance(image, sitk.Image):
        return from_image(image, name)
    voxels, own = _voxels_of(image, name), _affine_in_mm(image)
    if affine is None and own is None and spacing_ijk is None:
        raise SuperResolutionError(f"{name} has no geometry; give input_spacing or affine, or an image that has one")
    matrix = _as_array(affine) if affine is not None else np.eye(4) if own is None else own
    if matrix.shape != (4, 4):
        raise SuperResolutionError(f"the affine of {name} is not 4 x 4")
    reading = Reading(name, spacing_ijk)
    grid = reading.grid(voxels.shape[-3:], LPS_TO_RAS @ matrix)
    frames = np.ascontiguousarray(voxels, reading.voxel_type(voxels.dtype)).reshape(-1, *grid.shape)
    step = 1.0 if voxels.ndim == 4 else None
    return Source.of(list(frames), grid, name, frame_step=step, forms=_forms_of(image))


def as_source_beside(image: Any, name: str, scans: Sequence[Source], may_be_finer: bool = False) -> Source:
    """A further image of a job. An array is given as (array, affine), or else lies on the scan that has its shape.

    If it `may_be_finer`, an array of another shape is taken to cover what the first scan does.
    """
    if is_path(image):
        return open_source(image, beside=scans)
    if not _is_array(image) or _affine_in_mm(image) is not None:
        return in_space_of(as_source(image, name), scans)
    shape, first = _voxels_of(image, name).shape[-3:], scans[0].grid
    if grid := next((scan.grid for scan in scans if scan.grid.shape == shape), None):
        return as_source(image, name, affine=affine_of(grid))
    if not may_be_finer:
        raise SuperResolutionError(
            f"{name} has the shape {shape[::-1]} and the image {first.size_ijk}, both as (i, j, k); "
            "transpose it, or give it as (array, affine)"
        )
    source = as_source(image, name, affine=affine_of(first.with_spacing(first.spacing * first.shape / shape)))
    return replace(source, notes=(f"With no affine, {name} is taken to cover just what the image does.",))


def as_segmentation(
    labels: Any, name: str, scans: Sequence[Source], input_spacing: Any = None
) -> tuple[Segmentation, tuple[Form, ...]]:
    """With the places that its NIfTI header gives it, if it is an image of nibabel's."""
    if is_path(labels):
        return open_segmentation(labels, scans, input_spacing), ()
    if isinstance(labels, sitk.Image):
        source, segments = layers_of(labels, name)
        return segmentation_of(in_space_of(source, scans), segments), ()
    source = as_source_beside(labels, name, scans)
    if input_spacing is not None and source.grid.shape == scans[0].grid.shape and not is_placed_array(labels):
        source = in_space_of(as_source(labels, name, input_spacing, affine_of(source.grid)), scans)
    return segmentation_of(source), source.forms


def as_kind_of(image: Any, source: Source) -> Any:
    """A path gives a SimpleITK image, and an array that came with an affine goes back with its new one."""
    if is_placed_array(image):
        return as_kind_of(image[0], source), affine_of(source.grid)
    if is_path(image) or isinstance(image, sitk.Image):
        return to_image(source)
    voxels, affine = source.stacked()[0 if source.frame_step is None else ...], affine_of(source.grid)
    if _is_nibabel(image):
        return _to_nibabel(image, voxels.T, source)
    voxels = np.ascontiguousarray(voxels.T if _has_channels_last(image) else voxels.swapaxes(-1, -3))
    if isinstance(image, np.ndarray):
        return voxels if source.is_uncertainty else voxels.astype(image.dtype, copy=False)
    torch, given = sys.modules["torch"], image.data if is_torchio(image, "Image") else image
    tensor = torch.from_numpy(voxels).to(given.device, None if source.is_uncertainty else given.dtype)
    if is_torchio(image, "Image"):
        attributes = {key: value for key, value in image.items() if key not in ("data", "affine", "path", "stem")}
        return type(image)(tensor=tensor, affine=affine, **copy.deepcopy(attributes))
    if _is_meta_tensor(image):
        meta = {**copy.deepcopy(image.meta), "affine": torch.from_numpy(_to_ras(image) @ affine)}
        if _has_channels_last(image):
            meta["spatial_shape"] = np.array(source.grid.size_ijk)  # which is what tells where the channels are
        return type(image)(tensor, meta=meta)
    return tensor


def labels_as_kind_of(labels: Any, segmentation: Segmentation, forms: tuple[Form, ...]) -> Any:
    if is_path(labels) or (isinstance(labels, sitk.Image) and labels.GetDimension() == 3):
        return as_image(segmentation)
    has_channels = isinstance(labels, sitk.Image) or len((labels[0] if is_placed_array(labels) else labels).shape) == 4
    return as_kind_of(labels, Source(segmentation.layers, 1.0 if has_channels else None, forms=forms))


def affine_of(grid: Grid) -> np.ndarray:
    return LPS_TO_RAS @ grid.ijk_to_lps


def is_path(image: Any) -> bool:
    return isinstance(image, str | os.PathLike)


def is_placed_array(image: Any) -> bool:
    """Whether it is (array, affine)."""
    is_pair = isinstance(image, tuple) and len(image) == 2 and _is_array(image[0])
    return is_pair and (_is_array(image[1]) or isinstance(image[1], list)) and np.ndim(image[1]) == 2


def is_torchio(image: Any, kind: str) -> bool:
    return "torchio" in sys.modules and isinstance(image, getattr(sys.modules["torchio"], kind))


def _voxels_of(image: Any, name: str) -> np.ndarray:
    """[k, j, i] or [channel, k, j, i]."""
    if _is_nibabel(image):
        voxels = np.asanyarray(image.dataobj)
    elif _is_array(image) or is_torchio(image, "Image"):
        voxels = _as_array(image if _is_array(image) else image.data)
    else:
        raise TypeError(f"{name} must be {_KINDS}, not {type(image)}")
    if voxels.ndim not in (3, 4):
        raise SuperResolutionError(f"{name} has {voxels.ndim} dimensions; give a 3D or 4D image")
    return voxels.T if _is_nibabel(image) or _has_channels_last(image) else voxels.swapaxes(-1, -3)


def _affine_in_mm(image: Any) -> np.ndarray | None:
    affine = getattr(image, "affine", None)
    if affine is None or (affine := _as_array(affine)).shape != (4, 4):
        return affine
    return _to_ras(image) @ affine


def _to_ras(image: Any) -> np.ndarray:
    """4 x 4: from the space and the unit of an image's own affine to RAS in mm."""
    if _is_nibabel(image) and hasattr(image.header, "get_xyzt_units"):
        unit = {1: "m", 3: "um"}.get(int(image.header["xyzt_units"]) & 0o07, "mm")
        return np.diag([*[millimetres_per(unit) or 1.0] * 3, 1])
    return LPS_TO_RAS if _is_meta_tensor(image) and image.meta.get("space") == "LPS" else np.eye(4)


def _forms_of(image: Any) -> tuple[Form, ...]:
    """The sform and qform of a NIfTI image.

    Its affine comes first: nibabel leaves the header behind when that is changed.
    """
    if not hasattr(image, "get_sform") or image.affine is None:
        return ()
    stated = {kind: getattr(image, f"get_{kind}")(coded=True) for kind in ("sform", "qform")}
    coded = {kind: (matrix, int(code)) for kind, (matrix, code) in stated.items() if code}
    if not any(np.allclose(matrix, image.affine, atol=1e-4) for matrix, _ in coded.values()):
        return ()
    # Where another spacing or affine was given, both forms move with it.
    to_grid = np.linalg.solve(_to_ras(image) @ image.affine, LPS_TO_RAS)
    return tuple(Form(kind, code, _to_ras(image) @ matrix @ to_grid) for kind, (matrix, code) in coded.items())


def _to_nibabel(image: Any, voxels: np.ndarray, source: Source) -> Any:
    to_own = np.linalg.inv(_to_ras(image))
    matrices = [to_own @ form.lps_to_ras @ source.grid.ijk_to_lps for form in source.forms]
    made = type(image)(voxels, matrices[0] if matrices else to_own @ affine_of(source.grid), image.header)
    if source.is_uncertainty:
        made.set_data_dtype(voxels.dtype)
    if source.forms:  # nibabel would forget which spaces they were in
        made.header["sform_code"] = made.header["qform_code"] = 0
    for form, matrix in zip(source.forms, matrices, strict=True):
        getattr(made, f"set_{form.kind}")(matrix, form.code, update_affine=False)
    return made


def _has_channels_last(image: Any) -> bool:
    """MONAI loads a 4D file so, and goes on saying so after `EnsureChannelFirst`; only the shape tells."""
    if not (_is_meta_tensor(image) and image.ndim == 4 and image.meta.get("original_channel_dim") in (-1, 3)):
        return False
    spatial = tuple(map(int, image.meta.get("spatial_shape", ())))
    return tuple(image.shape[:3]) == spatial != tuple(image.shape[1:])


def _is_nibabel(image: Any) -> bool:
    return hasattr(image, "dataobj") and hasattr(image, "affine")


def _is_tensor(image: Any) -> bool:
    return "torch" in sys.modules and isinstance(image, sys.modules["torch"].Tensor)


def _is_meta_tensor(image: Any) -> bool:
    return _is_tensor(image) and hasattr(image, "affine") and hasattr(image, "meta")


def _is_array(image: Any) -> bool:
    return isinstance(image, np.ndarray) or _is_tensor(image)


def _as_array(values: Any) -> np.ndarray:
    if not _is_tensor(values):
        return np.asarray(values)
    is_half = values.is_floating_point() and values.element_size() < 4  # numpy has no bfloat16
    return np.asarray((values.float() if is_half else values).detach().cpu().numpy())
