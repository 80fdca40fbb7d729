"""Super-resolution as one Python call on SimpleITK images."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import SimpleITK as sitk

from . import pipeline
from .errors import SuperResolutionError
from .io.images import from_image, to_image
from .plan import plan_for
from .request import Request
from .runtime.progress import Progress, silent

_log = logging.getLogger("SuperResolutionLib")


def super_resolve(
    images: sitk.Image | Sequence[sitk.Image],
    *,
    method: str = "auto",
    scale: float | None = None,
    spacing: float | Sequence[float] | None = None,
    profile: str | Sequence[str] = "auto",
    thickness: float | Sequence[float] | None = None,
    weights: str | os.PathLike[str] | None = None,
    device: str = "auto",
    region: Sequence[Sequence[float]] = (),
    mask: sitk.Image | None = None,
    adapt_minutes: float = 0.0,
    progress: Progress = silent,
    **more: Any,
) -> sitk.Image:
    """Enlarge one 3D or 4D image, or merge several 3D scans of one subject.

    The result has the first image's axes, units and voxel type. With neither `scale` nor `spacing`, an image whose
    spacings differ by 1.5 times or more becomes isotropic, and any other doubles.

    Args:
        method: 'auto', 'mtvnet' or 'inr'.
        scale: How many times finer every axis becomes.
        spacing: In mm, one value or three in the order of `GetSpacing()`.
        profile: The blur of the scan: 'auto', 'gaussian', 'box' or 'sinc'. One, or one an image.
        thickness: Slice thickness in mm, if it is not the slice spacing. One, or one an image.
        weights: An MTVNet weights file, in place of the built-in one.
        device: 'auto', 'cpu', 'cuda' or 'mps'.
        region: Physical points (LPS, mm). Only the part of the result that bounds them is computed.
        mask: Where it is not zero, it drives the alignment of several images.
        adapt_minutes: Time for fine-tuning MTVNet on the image itself.
        progress: Called with the finished share and the stage's name. Raising from it cancels.
        more: Other fields of `Request`, such as `exact`, `inr_preset` and `inr_without`.

    Raises:
        SuperResolutionError: a ValueError that names what is wrong with the images or the options.

    Notes, and each image's assumed profile, motion and residual, go to the logger 'SuperResolutionLib' at level INFO.
    """
    options: dict[str, Any] = {"spacing": spacing, "profile": profile, "thickness": thickness, "region": region, **more}
    weights = None if weights is None else os.fspath(weights)
    request = Request(
        method=method, scale=scale, weights=weights, device=device, adapt_minutes=adapt_minutes, **options
    )
    given: list[Any] = list(images) if isinstance(images, list | tuple) else [images]
    sources = [from_image(image, f"image {n}" if len(given) > 1 else "the image") for n, image in enumerate(given, 1)]
    mask_frames = (None,) if mask is None else from_image(mask, "the mask").frames
    if len(mask_frames) > 1:
        raise SuperResolutionError("the mask is 4D; give a 3D mask")
    inputs = [source.frames for source in sources]
    result = pipeline.run(plan_for(inputs, request, mask_frames[0]), inputs, progress=progress, mask=mask_frames[0])
    for line in (*result.notes, *result.scans):
        _log.info("%s", line)
    return to_image(replace(sources[0], frames=result.frames, notes=()))
