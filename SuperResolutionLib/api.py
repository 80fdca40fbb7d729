"""Super-resolution as one Python call."""

from __future__ import annotations

import copy
import inspect
import logging
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from . import pipeline, provenance
from .errors import SuperResolutionError, SuperResolutionWarning
from .inputs import Inputs
from .io import objects
from .io.source import Source
from .io.spaces import in_space_of
from .output_grid import on_grid
from .plan import plan_for
from .request import Request
from .runtime.defaults import standard_defaults
from .runtime.progress import Progress, part_of, silent
from .runtime.threads import cores_shared
from .volume.labels import labels_in
from .volume.volume import Volume
from .wording import with_arguments

if TYPE_CHECKING:
    import torch

_log = logging.getLogger("SuperResolutionLib")


def super_resolve(
    images: Any,
    *,
    method: str = "auto",
    scale: float | Sequence[float] | None = None,
    spacing: float | Sequence[float] | None = None,
    like: Any = None,
    guide: Any = None,
    sharpen_guides: bool = False,
    labels: Any = None,
    input_spacing: Any = None,
    affine: Any = None,
    series: Any = None,
    channel: Any = None,
    profile: str | Sequence[str] = "auto",
    thickness: float | Sequence[float] | None = None,
    weights: str | os.PathLike[str] | None = None,
    device: str | torch.device = "auto",
    region: Sequence[Sequence[float]] = (),
    mask: Any = None,
    adapt_minutes: float = 0.0,
    uncertainty: bool = False,
    progress: Progress = silent,
    return_report: bool = False,
    **more: Any,
) -> Any:
    """Enlarge one 3D or 4D image, or merge a list of 3D scans of one subject.

    An image is a path, an array, a tensor, or an image of SimpleITK, nibabel or TorchIO. The result is of the first
    one's kind (a SimpleITK image for a path), and has its axes, units and voxel type. With no `scale`, `spacing` or
    `like`, an image whose spacings differ by 1.5 times or more becomes isotropic, and any other doubles. A TorchIO
    subject gives a subject, with each scalar image enlarged by itself and the label maps carried along.

    Every triple is (i, j, k): the order of `GetSpacing()`, of nibabel's axes, and of an array's or tensor's own, which
    are [i, j, k] or [channel, i, j, k]. An array given as `labels`, `guide`, `mask` or `like` lies on the image of its
    shape; give any other as (array, affine).

    Args:
        method: 'auto', 'mtvnet', 'edge' or 'inr'; or 'linear' or 'spline' for plain interpolation.
        scale: How many times finer the axes become; one value or three.
        spacing: The result's, in mm; one value or three.
        like: An image whose grid the result takes.
        guide: Another contrast of the same person, fine or thick in another plane, that lends its edges; or a list.
        sharpen_guides: Give a list in place of the image: the result, then each guide's own, aligned on its grid.
        labels: A label map, or a list of them, to carry onto the result. It may be a .seg.nrrd, SEG or RTSTRUCT file.
        input_spacing: Of an array, a tensor or a file, in mm: one value or three, or a list of three an image.
        affine: Of an array or tensor: 4 x 4, from (i, j, k) to RAS in mm. One, or one an image.
        series: Of a folder that holds several. One, or one an image; several with one folder are merged.
        channel: Of a colour file: 'grey', or a number from 0. One, or one an image.
        profile: The blur of the scan: 'auto', 'gaussian', 'box' or 'sinc'. One, or one an image.
        thickness: Slice thickness in mm, if it is not the slice spacing. One, or one an image.
        weights: An MTVNet weights file, in place of the built-in one.
        device: 'auto', 'cpu', 'cuda', 'cuda:1' or 'mps', or a `torch.device`.
        region: Physical points (LPS, mm). Only the part of the result that bounds them is computed.
        mask: An image, or one an image; where it is not zero, it drives the alignment of several images.
        adapt_minutes: Time for fine-tuning MTVNet on the image itself.
        uncertainty: Also return each voxel's expected error, as a float32 standard deviation in the image's units.
            A subject gets it as a further image, NAME_uncertainty.
        progress: Called with the finished share and the stage's name. Raising from it cancels.
        return_report: Also return the command line's record, with the result's 'affine'.
        more: Other fields of `Request`, such as `content`, `exact`, `inr_preset` and `inr_without`.

    Returns:
        The image; or a tuple of it, the labels if any were given, and the uncertainty and the report if asked for.

    Raises:
        SuperResolutionError: a ValueError that names what is wrong with the images or the options.

    Each note is a `SuperResolutionWarning`. The logger 'SuperResolutionLib' gets them too at level INFO, with each
    image's assumed profile, motion and residual.
    """
    options: dict[str, Any] = {"method": method, "scale": scale, "spacing": spacing, "profile": profile}
    options |= {"weights": weights, "device": device, "region": region, "adapt_minutes": adapt_minutes, **more}
    options |= {"like": like, "guide": guide, "mask": mask, "thickness": thickness, "progress": progress}
    options |= {"input_spacing": input_spacing, "affine": affine, "series": series, "channel": channel}
    options |= {"sharpen_guides": sharpen_guides, "uncertainty": uncertainty}
    if objects.is_torchio(images, "Subject"):
        if labels is not None:
            raise SuperResolutionError("a subject's own label maps are carried along; add this one to it")
        kinds = {name: image["type"] for name, image in images.get_images_dict(intensity_only=False).items()}
        scans = [name for name, kind in kinds.items() if kind == "intensity"]
        made, reports = super_resolve_named(images, scans, [name for name in kinds if name not in scans], **options)
        subject = copy.deepcopy(images)
        subject.update(made)
        subject.update_attributes()
        return (subject, reports) if return_report else subject
    image, carried, deviation, report = _job(images, _several(labels), **options)
    results = [image, *([] if labels is None else [carried if _is_list(labels) else carried[0]])]
    results += [deviation] * bool(uncertainty) + [report] * bool(return_report)
    return tuple(results) if len(results) > 1 else image


def super_resolve_named(
    images: Mapping[Any, Any], scans: Sequence[Any], maps: Sequence[Any], progress: Progress = silent, **options: Any
) -> tuple[dict[Any, Any], dict[Any, Any]]:
    """The new images of one subject, and each job's report, both by name. `guide` and `like` may be names too.

    Each scan is enlarged by itself. A label map goes with the first scan on its grid, or else with the first scan.
    """
    named, guides = [], _several(options.get("guide"))
    for key in {"guide", "like"} & set(options):
        given = _several(options[key])
        named += [each for each in given if isinstance(each, str) and each in images]
        given = [images[each] if isinstance(each, str) and each in images else each for each in given]
        options[key] = given if _is_list(options[key]) else next(iter(given), None)
    scans, maps = ([name for name in names if name not in named] for names in (scans, maps))
    jobs: dict[Any, list[Any]] = {name: [] for name in scans or maps}
    for name in maps if scans else ():
        jobs[next((scan for scan in scans if _share_a_grid(images[scan], images[name])), scans[0])].append(name)
    if options.get("sharpen_guides") and not (
        len(jobs) == 1 and all(isinstance(g, str) and g in images for g in guides)
    ):
        raise SuperResolutionError("to sharpen a subject's guides, give as guide the names of all its images but one")
    made, reports = {}, {}
    options["content"] = options.get("content", "scan" if scans else "labels")
    for number, (name, carried) in enumerate(jobs.items()):
        step = part_of(progress, number / len(jobs), (number + 1) / len(jobs))
        given = [images[each] for each in carried]
        made[name], labels, deviation, reports[name] = _job(
            images[name], given, progress=step, may_be_empty=True, **options
        )
        made |= {} if deviation is None else {f"{name}_uncertainty": deviation}
        made.update(zip(carried, labels, strict=True))
        if options.get("sharpen_guides"):
            made[name], *sharp = made[name]
            made.update(zip(guides, sharp, strict=True))
    return made, reports


def load_model(path: str | os.PathLike[str] | None = None) -> torch.nn.Module:
    """The network in a weights file or an authors' checkpoint; with no path or 'shipped', the built-in one.

    It is on the CPU, in float32 and in evaluation mode, and has `.config` and `.info`.
    """
    from .networks import loading

    with standard_defaults():
        return loading.load_model(path)


def check_options(options: Mapping[str, Any]) -> None:
    """Refuse a transform's options when it is made, and not in some worker of a data loader."""
    if unknown := set(options) - (_ARGUMENTS - {"images", "labels", "return_report"}):
        raise TypeError(f"unknown option {min(unknown)!r}; see help(super_resolve)")
    _request({name: value for name, value in options.items() if name in _REQUEST_FIELDS})


_REQUEST_FIELDS = {field.name for field in fields(Request)}
_ARGUMENTS = _REQUEST_FIELDS | set(inspect.signature(super_resolve).parameters) - {"more"}


def _job(
    images: Any,
    labels: Sequence[Any],
    *,
    like: Any = None,
    guide: Any = None,
    mask: Any = None,
    progress: Progress = silent,
    may_be_empty: bool = False,
    **options: Any,
) -> tuple[Any, list[Any], Any, dict[str, Any]]:
    """The image, the labels, the uncertainty and the report. A subject's map `may_be_empty`: it has no lesion."""
    with _errors_naming_arguments(), standard_defaults():
        reading = {name: options.pop(name, None) for name in ("input_spacing", "affine", "series", "channel")}
        given, request = _several(images), _request(options)
        if objects.is_torchio(given[0] if given else None, "Image") and "content" not in options:
            request = replace(request, content="scan" if given[0]["type"] == "intensity" else "labels")
        sources, spacing = _sources(given, **reading)
        if like is not None:
            request = on_grid(request, objects.as_source_beside(like, "like", sources, may_be_finer=True).grid)
        marked = _several(mask)
        masks = [
            objects.as_source_beside(each, "the mask", sources[n:] + sources[:n] if len(marked) > 1 else sources)
            for n, each in enumerate(marked)
        ]
        others = _several(guide)
        guides = [
            objects.as_source_beside(each, _numbered("guide", n, others), sources, may_be_finer=True)
            for n, each in enumerate(others)
        ]
        maps = [
            objects.as_segmentation(each, _numbered("label map", n, labels), sources, spacing)
            for n, each in enumerate(labels)
        ]
        drawn = [each for each, _ in maps if not may_be_empty or any(labels_in(layer).any() for layer in each.layers)]
        inputs = Inputs([each.frames for each in sources], [*map(_3d, masks)], [*map(_3d, guides)], drawn)
        plan = plan_for(inputs, request)
        with _on_card(options.get("device")), nullcontext() if plan.method == "labels" else cores_shared():
            result = pipeline.run(plan, inputs, progress=progress)

        notes = [*(note for source in (*sources, *masks, *guides) for note in source.notes), *result.notes]
        result = replace(result, notes=[with_arguments(note, _ARGUMENTS) for note in notes])
        made, carried = dict(zip(drawn, result.labels, strict=True)), []
        for each, (segmentation, forms) in zip(labels, maps, strict=True):
            if segmentation not in made:
                zeros = (np.zeros(plan.grid.shape, layer.voxels.dtype) for layer in segmentation.layers)
                made[segmentation] = replace(segmentation, layers=tuple(Volume(layer, plan.grid) for layer in zeros))
            carried.append(objects.labels_as_kind_of(each, made[segmentation], forms))
        image = objects.as_kind_of(given[0], replace(sources[0], frames=result.frames, notes=()))
        if request.sharpen_guides:
            aligned = (
                replace(source, frames=(sharp,), notes=(), forms=sources[0].forms)
                for source, sharp in zip(guides, result.sharp_guides, strict=True)
            )
            image = [image, *map(objects.as_kind_of, others, aligned)]
        deviation = (
            objects.as_kind_of(given[0], sources[0].as_uncertainty(result.uncertainty)) if result.uncertainty else None
        )
        roles = {each.name: f"label map {number}" for number, (each, _) in enumerate(maps, 1)}
        report = provenance.describe(result, plan, inputs, roles | {each.name: "the mask" for each in masks})
    for line in (*result.notes, *result.scans):
        _log.info("%s", line)
    for note in result.notes:
        warnings.warn(note, SuperResolutionWarning, stacklevel=3)
    return image, carried, deviation, {**report, "affine": objects.affine_of(plan.grid).tolist()}


def _request(options: Mapping[str, Any]) -> Request:
    weights, device = options.get("weights"), str(options.get("device", "auto")).partition(":")[0]
    return Request(**{**options, "weights": None if weights is None else os.fspath(weights), "device": device})


def _sources(images: list[Any], input_spacing: Any, affine: Any, series: Any, channel: Any) -> tuple[list[Source], Any]:
    """The scans, in the first one's space, and the spacing that was given for that."""
    if not images:
        raise SuperResolutionError("give at least one image")
    images = images * len(series) if len(images) == 1 and _is_list(series) else images
    spacings, affines = _one_each("input_spacing", input_spacing, 1, images), _one_each("affine", affine, 2, images)
    chosen, channels = _one_each("series", series, 0, images), _one_each("channel", channel, 0, images)
    sources: list[Source] = []
    for n, image in enumerate(images):
        name = _numbered("image", n, images)
        source = objects.as_source(image, name, spacings[n], affines[n], series=chosen[n], channel=channels[n])
        sources.append(in_space_of(source, sources[:1]))
    return sources, spacings[0]


@contextmanager
def _errors_naming_arguments() -> Iterator[None]:
    try:
        yield
    except SuperResolutionError as error:
        error.args = (with_arguments(str(error), _ARGUMENTS),)
        raise


@contextmanager
def _on_card(device: Any) -> Iterator[None]:
    """The library computes on torch's current card, so one that is named by its number is made that."""
    kind, _, number = str(device).partition(":")
    if kind != "cuda" or not number:
        yield
        return
    import torch

    if not number.isdecimal() or int(number) >= torch.cuda.device_count():
        raise SuperResolutionError(f"cannot use {device}: torch finds {torch.cuda.device_count()} card(s)")
    with torch.cuda.device(int(number)):
        yield


def _share_a_grid(first: Any, second: Any) -> bool:
    affines = [np.asarray(getattr(image, "affine", np.eye(4))) for image in (first, second)]
    shapes = [tuple(getattr(image, "shape", ())[-3:]) for image in (first, second)]
    return shapes[0] == shapes[1] and np.allclose(affines[0], affines[1], atol=1e-3)


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and not objects.is_placed_array(value)


def _several(value: Any) -> list[Any]:
    return list(value) if _is_list(value) else [] if value is None else [value]


def _numbered(noun: str, index: int, among: Sequence[Any]) -> str:
    return f"{noun} {index + 1}" if len(among) > 1 else f"the {noun}"


def _one_each(name: str, value: Any, dimensions: int, images: Sequence[Any]) -> list[Any]:
    """`dimensions` is how many one value has at most."""
    is_several = isinstance(value, list | tuple | np.ndarray) and len(value) and np.ndim(value[0]) == dimensions
    if is_several and len(value) != len(images):
        raise SuperResolutionError(f"{name} is given {len(value)} times for {len(images)} image(s)")
    return list(value) if is_several else [value] * len(images)


def _3d(source: Source) -> Volume:
    if len(source.frames) > 1:
        raise SuperResolutionError(f"{source.name} is 4D; give a 3D image")
    return source.frames[0]
