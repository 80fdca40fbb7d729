"""The poses of merged series, as files that ITK and Slicer read."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..result import Poses
from ..runtime.atomic import remove

_NAME = re.compile(r"input\d+(_slice\d+)?\.tfm")


def write_poses(poses: Sequence[Poses], folder: Path) -> None:
    """Inputs count from 1, and slices from 0. An earlier run's transforms go; other files stay."""
    folder.mkdir(exist_ok=True)
    for earlier in [file for file in folder.iterdir() if _NAME.fullmatch(file.name)]:
        remove(earlier)
    for number, pose in enumerate(poses, 1):
        _write(pose.series, folder / f"input{number}.tfm")
        for index, motion in enumerate(pose.slices):
            _write(motion, folder / f"input{number}_slice{index:03}.tfm")


def _write(motion_lps: np.ndarray, file: Path) -> None:
    # ITK's transforms run the way of resampling: from the result to the input. Python writes them, since ITK may not
    # open a path beyond ASCII on Windows.
    inverse = np.linalg.inv(motion_lps)
    parameters = " ".join(map(str, [*inverse[:3, :3].ravel(), *inverse[:3, 3]]))
    file.write_text(
        "#Insight Transform File V1.0\n#Transform 0\nTransform: AffineTransform_double_3_3\n"
        f"Parameters: {parameters}\nFixedParameters: 0 0 0\n",
        encoding="ascii",
    )
