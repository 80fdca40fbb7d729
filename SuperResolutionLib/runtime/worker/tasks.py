"""What the worker can be asked. Each task takes the command's folder and a progress callback, and returns JSON data."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ... import pipeline
from ...evaluation import selfcheck
from ...request import Request
from ..progress import Progress
from .voxel_files import open_volume, save_volume

Json = dict[str, Any]


def enlarge(folder: Path, progress: Progress, inputs: list[Json], request: Json, mask: Json | None = None) -> Json:
    volumes = [open_volume(description) for description in inputs]
    result = pipeline.run(volumes, Request(**request), progress, mask=open_volume(mask) if mask else None)
    difference = np.abs(result.difference.voxels, out=result.difference.voxels)
    return {
        "volume": save_volume(result.volume, folder / "result.raw"),
        "difference": save_volume(result.difference, folder / "difference.raw"),
        "difference_limit": float(np.quantile(difference.ravel()[:: difference.size // 10**6 + 1], 0.999)),
        "report": {
            "method": result.method,
            "weights": result.weights,
            "device": result.device,
            "stacks": [asdict(stack) for stack in result.stacks],
            "notes": result.notes,
        },
    }


def check(folder: Path, progress: Progress, inputs: list[Json], request: Json) -> Json:
    return asdict(selfcheck.check(open_volume(inputs[0]), Request(**request), progress))


def attribute(folder: Path, progress: Progress, inputs: list[Json], request: Json, **options: Any) -> Json:
    from ...evaluation.attribution import attribution_map

    found = attribution_map(open_volume(inputs[0]), Request(**request), progress=progress, **options)
    return {"volume": save_volume(found.volume, folder / "attribution.raw")}


def devices(folder: Path, progress: Progress) -> Json:
    from ..device import describe_devices

    return asdict(describe_devices())


TASKS: dict[str, Callable[..., Json]] = {task.__name__: task for task in (enlarge, check, attribute, devices)}
