"""Label maps on the result's grid: by their shapes, along the sharp image's edges, and true to what was drawn."""

from typing import Any

from ...volume.labels import Segmentation
from ...volume.volume import Volume
from . import carrying

# The wrappers below serve callers that still pass plain volumes.


def _wrapped(maps: Any) -> list[Segmentation]:
    return [Segmentation((each,)) if isinstance(each, Volume) else each for each in maps]


def check_labels(maps: Any, target: Any) -> None:
    carrying.check_labels(_wrapped(maps), target)


def carry_labels(maps: Any, *arguments: Any, **options: Any) -> tuple[Any, list[str]]:
    made, notes = carrying.carry_labels(_wrapped(maps), *arguments, **options)
    return tuple(new.layers[0] if isinstance(old, Volume) else new for old, new in zip(maps, made, strict=True)), notes


def resample_labels(volume: Volume, target: Any, progress: Any) -> tuple[Volume, list[str]]:
    check_labels([volume], target)
    (made,), notes = carry_labels([volume], target, progress)
    return made, notes
