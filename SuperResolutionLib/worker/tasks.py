"""What the worker can be asked. Each task takes the command's folder and a progress callback, and returns JSON data."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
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
from .voxel_files import open_volume, save_volume

Json = dict[str, Any]


def enlarge(
    folder: Path,
    progress: Progress,
    inputs: list[Json],
    request: Json,
    mask: Json | None = None,
    frames: Sequence[Json] = (),
    guide: Json | None = None,
    labels: Sequence[Json] = (),
) -> Json:
    """`frames` are the first input's further frames, if it is a sequence. `labels` are the layers of one node."""
    started = time.monotonic()
    volumes = [[open_volume(description)] for description in inputs]
    volumes[0] += map(open_volume, frames)
    masks, guides = ([open_volume(each)] if each else [] for each in (mask, guide))
    given = Inputs(volumes, masks, guides, [Segmentation(tuple(map(open_volume, labels)))] if labels else [])
    plan = plan_for(given, Request(**request))
    result = pipeline.run(plan, given, progress=progress, keep_difference=True)
    carried = result.labels[0].layers if labels else ()
    missed = result.difference or _relabelled(volumes[0][0], result.volume)
    difference = np.abs(missed.voxels, out=missed.voxels)
    first, *further = (save_volume(frame, folder / f"result-{n}.raw") for n, frame in enumerate(result.frames))
    roles = {
        each["name"]: role for role, sent in (("the mask", [mask]), ("the labels", labels)) for each in sent if each
    }
    return {
        "volume": first,
        "frames": further,
        "difference": save_volume(missed, folder / "difference.raw"),
        "difference_limit": float(np.quantile(difference.ravel()[:: difference.size // 10**6 + 1], 0.999)),
        "labels": [save_volume(layer, folder / f"carried-{n}.raw") for n, layer in enumerate(carried)],
        "label_values": [np.unique(layer.voxels).tolist() for layer in carried],
        "poses": [poses.series.tolist() for poses in result.poses],
        "report": {
            **result.to_json(),
            "left_out": [number for number, scan in enumerate(result.scans) if scan.is_mostly_left_out],
            "record": provenance.describe(result, plan, given, roles),
        },
        "seconds": time.monotonic() - started,
    }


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
