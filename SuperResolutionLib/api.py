"""Super-resolution as one Python call."""

from __future__ import annotations

import logging
import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from . import pipeline, provenance
from .errors import SuperResolutionError, SuperResolutionWarning
from .inputs import Inputs
from .io.objects import affine_of, as_kind_of, as_source
from .plan import on_grid, plan_for
from .request import Request
from .runtime.progress import Progress, silent
from .volume.volume import Volume

_log = logging.getLogger("SuperResolutionLib")


def super_resolve(
    images: Any,
    *,
    method: str = "auto",
    scale: float | Sequence[float] | None = None,
    spacing: float | Sequence[float] | None = None,
    like: Any = None,
    guide: Any = None,
    input_spacing: Any = None,
    affine: Any = None,
    profile: str | Sequence[str] = "auto",
    thickness: float | Sequence[float] | None = None,
    weights: str | os.PathLike[str] | None = None,
    device: str = "auto",
    region: Sequence[Sequence[float]] = (),
    mask: Any = None,
    adapt_minutes: float = 0.0,
    progress: Progress = silent,
    return_report: bool = False,
    **more: Any,
) -> Any:
    """Enlarge one 3D or 4D image, or merge a list of 3D scans of one subject.

    An image is a path, a SimpleITK or nibabel image, an array or a tensor. The result is of the first one's kind (a
    SimpleITK image for a path), and has its axes, units and voxel type. With no `scale`, `spacing` or `like`, an image
    whose spacings differ by 1.5 times or more becomes isotropic, and any other doubles.

    Every triple is (i, j, k): the order of `GetSpacing()`, of nibabel's axes, and of an array's or tensor's own, which
    are [i, j, k] or [channel, i, j, k].

    Args:
        method: 'auto', 'mtvnet', 'edge' or 'inr'.
        scale: How many times finer the axes become; one value or three.
        spacing: The result's, in mm; one value or three.
        like: An image whose grid the result takes.
        guide: A sharper image of the same person, of any contrast, that lends its edges.
        input_spacing: Of an array, a tensor or a file, in mm: one value or three, or a list of three an image.
        affine: Of an array or tensor: 4 x 4, from (i, j, k) to RAS in mm. One, or one an image.
        profile: The blur of the scan: 'auto', 'gaussian', 'box' or 'sinc'. One, or one an image.
        thickness: Slice thickness in mm, if it is not the slice spacing. One, or one an image.
        weights: An MTVNet weights file, in place of the built-in one.
        device: 'auto', 'cpu', 'cuda' or 'mps'.
        region: Physical points (LPS, mm). Only the part of the result that bounds them is computed.
        mask: An image, or one an image; where it is not zero, it drives the alignment of several images.
        adapt_minutes: Time for fine-tuning MTVNet on the image itself.
        progress: Called with the finished share and the stage's name. Raising from it cancels.
        return_report: Return (image, report). The report is the command line's record, and the result's 'affine'.
        more: Other fields of `Request`, such as `content`, `exact`, `inr_preset` and `inr_without`.

    Raises:
        SuperResolutionError: a ValueError that names what is wrong with the images or the options.

    Each note is a `SuperResolutionWarning`. The logger 'SuperResolutionLib' gets them too at level INFO, with each
    image's assumed profile, motion and residual.
    """
    options: dict[str, Any] = {"spacing": spacing, "profile": profile, "thickness": thickness, "region": region, **more}
    options |= {"scale": scale, "weights": None if weights is None else os.fspath(weights)}
    request = Request(method=method, device=device, adapt_minutes=adapt_minutes, **options)
    if like is not None:
        request = on_grid(request, as_source(like, "like").grid)
    given: list[Any] = list(images) if isinstance(images, list | tuple) else [images]
    spacings, affines = _one_each("input_spacing", input_spacing, 1, given), _one_each("affine", affine, 2, given)
    sources = [
        as_source(image, f"image {n + 1}" if len(given) > 1 else "the image", spacings[n], affines[n])
        for n, image in enumerate(given)
    ]
    marked = mask if isinstance(mask, list | tuple) else [] if mask is None else [mask]
    masks = [_one_volume(each, "the mask") for each in marked]
    guides = [] if guide is None else [_one_volume(guide, "the guide")]
    inputs = Inputs([source.frames for source in sources], masks, guides)
    plan = plan_for(inputs, request)
    result = pipeline.run(plan, inputs, progress=progress)
    result = replace(result, notes=[*(note for source in sources for note in source.notes), *result.notes])
    for line in (*result.notes, *result.scans):
        _log.info("%s", line)
    for note in result.notes:
        warnings.warn(note, SuperResolutionWarning, stacklevel=2)
    image = as_kind_of(given[0], replace(sources[0], frames=result.frames, notes=()))
    if not return_report:
        return image
    report = provenance.describe(result, plan, inputs, {each.name: "the mask" for each in masks})
    return image, {**report, "affine": affine_of(plan.grid).tolist()}


def _one_each(name: str, value: Any, dimensions: int, images: Sequence[Any]) -> list[Any]:
    """`dimensions` is how many one value has at most."""
    is_several = isinstance(value, list | tuple | np.ndarray) and len(value) and np.ndim(value[0]) == dimensions
    if is_several and len(value) != len(images):
        raise SuperResolutionError(f"{name} is given {len(value)} times for {len(images)} image(s)")
    return list(value) if is_several else [value] * len(images)


def _one_volume(image: Any, name: str) -> Volume:
    frames = as_source(image, name).frames
    if len(frames) > 1:
        raise SuperResolutionError(f"{name} is 4D; give a 3D image")
    return frames[0]
