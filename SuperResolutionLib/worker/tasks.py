"""What the worker can be asked. Each task takes the command's folder and a progress callback, and returns JSON data."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from .. import pipeline, provenance
from ..evaluation import selfcheck
from ..inputs import Inputs
from ..plan import plan_for
from ..request import Request
from ..runtime.progress import Progress
from ..volume.grid import whole_box
from ..volume.labels import Segmentation
from ..volume.volume import Volume
from ..volume.warp import warp
from . import companding
from .voxel_files import open_volume, save_volume

Json = dict[str, Any]


def enlarge(
    folder: Path,
    progress: Progress,
    inputs: list[Json],
    request: Json,
    mask: Json | None = None,
    frames: Sequence[Json] = (),
    guides: Sequence[Json] = (),
    labels: Sequence[Json] = (),
) -> Json:
    """`frames` are the first input's further frames, if it is a sequence. `labels` are the layers of one node."""
    started = time.monotonic()
    volumes = [[open_volume(description)] for description in inputs]
    volumes[0] += map(open_volume, frames)
    masks, guiding = [open_volume(mask)] if mask else [], list(map(open_volume, guides))
    given = Inputs(volumes, masks, guiding, [Segmentation(tuple(map(open_volume, labels)))] if labels else [])
    plan = plan_for(given, Request(**request))
    result = pipeline.run(plan, given, progress=progress, keep_difference=True)
    carried = result.labels[0].layers if labels else ()
    missed = result.difference or _relabelled(volumes[0][0], result.volume)
    difference = np.abs(missed.voxels, out=missed.voxels)
    uncertainty, uncertainty_range = _uncertainty_as_bytes(result.uncertainty)
    made = {
        "frames": result.frames,
        "difference": [missed],
        "uncertainty": uncertainty,
        "labels": carried,
        "sharp_guides": result.sharp_guides,
    }
    roles = {
        each["name"]: role for role, sent in (("the mask", [mask]), ("the labels", labels)) for each in sent if each
    }
    return {
        **{
            role: [save_volume(volume, folder / f"result-{role}{number}.raw") for number, volume in enumerate(each)]
            for role, each in made.items()
        },
        "difference_limit": _quantile(difference, 0.999),
        "uncertainty_range": uncertainty_range,
        "label_values": [np.unique(layer.voxels).tolist() for layer in carried],
        "poses": [poses.series.tolist() for poses in result.poses],
        "report": {
            **result.to_json(),
            "left_out": [number for number, scan in enumerate(result.scans) if scan.is_mostly_left_out],
            "record": provenance.describe(result, plan, given, roles),
        },
        "seconds": time.monotonic() - started,
    }


def _uncertainty_as_bytes(frames: Sequence[Volume]) -> tuple[list[Volume], tuple[float, float]]:
    """With the size of the errors that stand out, and the top of `companding`."""
    top = max((float(frame.voxels.max()) for frame in frames), default=0.0) or 1.0
    limit = _quantile(frames[0].voxels, 0.995) if frames else 0.0
    return [replace(frame, voxels=companding.compress(frame.voxels, top)) for frame in frames], (limit or top, top)


def _quantile(voxels: np.ndarray, share: float) -> float:
    return float(np.quantile(voxels.ravel()[:: voxels.size // 10**6 + 1], share))


def _relabelled(given: Volume, made: Volume) -> Volume:
    """A label map has no residual. This is 1 at each of its voxels at which the result has another label."""
    part = given.cropped(given.grid.box_around(made.grid.corners_lps()) or whole_box(given.grid.shape))
    return Volume((warp(made.voxels, made.grid, part.grid, order=0) != part.voxels).astype(np.float32), part.grid)


def check(folder: Path, progress: Progress, inputs: list[Json], request: Json) -> Json:
    return asdict(selfcheck.check(open_volume(inputs[0]), Request(**request), progress))


def attribute(folder: Path, progress: Progress, inputs: list[Json], request: Json, **options: Any) -> Json:
    from ..evaluation.attribution import attribution_map

    found = attribution_map(open_volume(inputs[0]), Request(**request), progress=progress, **options)
    return {"volume": save_volume(found.volume, folder / "attribution.raw")}


def devices(folder: Path, progress: Progress) -> Json:
    from ..reconstruction.device_choice import describe_devices

    return asdict(describe_devices())


TASKS: dict[str, Callable[..., Json]] = {task.__name__: task for task in (enlarge, check, attribute, devices)}
