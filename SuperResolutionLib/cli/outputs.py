"""The names of a job's further outputs, checked before any work is done."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from ..errors import SuperResolutionError
from ..io.destination import check_destination, output_format
from ..io.formats import suffix_of
from ..io.segmentation import check_labels_destination, output_ending


def label_outputs(output: str, labels: Sequence[str], inputs: Sequence[str], overwrite: bool) -> list[Path]:
    """`sharp.nii.gz` and `seg.nrrd` give `sharp_seg.nii.gz`."""
    paths = [_beside(output, output_ending(file, output)) for file in labels]
    if len({path.name.casefold() for path in paths}) < len(paths):
        raise SuperResolutionError("two label maps have the same name, and so would their outputs; rename one")
    for path in paths:
        check_labels_destination(path, inputs=inputs, overwrite=overwrite)
    return paths


def guide_outputs(
    output: str, guides: Sequence[str], inputs: Sequence[str], overwrite: bool, taken: list[Path]
) -> list[str]:
    """`sharp.nii.gz` and `t1.nrrd` give `sharp_t1.nii.gz`. `taken` are the job's other outputs."""
    ending = "/" if output_format(output) == "DICOM" else ""
    paths = [_beside(output, f"_{_stem(file)}{suffix_of(Path(output))}") for file in guides]
    if len({path.name.casefold() for path in (*paths, *taken)}) < len(paths) + len(taken):
        raise SuperResolutionError(
            "two guides or label maps have the same name, and so would their outputs; rename one"
        )
    for path in paths:
        check_destination(f"{path}{ending}", inputs=inputs, overwrite=overwrite)
    return [f"{path}{ending}" for path in paths]


def uncertainty_output(output: str, inputs: Sequence[str], others: Sequence[Path], overwrite: bool) -> str:
    """In the result's format, so a DICOM folder's ends in a slash. `others` are the job's further outputs."""
    path = _beside(output, "_uncertainty" + suffix_of(Path(output)))
    if path.name.casefold() in (other.name.casefold() for other in others):
        raise SuperResolutionError(f"two outputs would be named {path.name}; rename the file called uncertainty")
    name = f"{path}/" if output_format(output) == "DICOM" else str(path)
    check_destination(name, inputs=inputs, overwrite=overwrite)
    return name


def page_output(output: str, chosen: str | bool, overwrite: bool) -> Path:
    """`chosen` is a name, or True for the output's."""
    page = Path(chosen) if isinstance(chosen, str) else _beside(output, ".html")
    if page.suffix.lower() != ".html" or page.is_dir() or Path(output).resolve() in page.resolve().parents:
        raise SuperResolutionError(f"the report cannot be {page}; give --report alone, or with a name ending in .html")
    if os.path.lexists(page) and not overwrite:
        raise SuperResolutionError(f"{page} exists; choose another name, or replace it with --overwrite")
    return page


def transforms_output(output: str, overwrite: bool) -> Path:
    folder = _beside(output, "_transforms")
    if os.path.lexists(folder) and not (overwrite and folder.is_dir()):
        raise SuperResolutionError(f"{folder} exists; choose another name, or replace its transforms with --overwrite")
    return folder


def _beside(output: str, ending: str) -> Path:
    return Path(output).parent / (_stem(output) + ending)


def _stem(file: str) -> str:
    name = Path(os.path.abspath(file)).name  # noqa: PTH100 (links keep their own names)
    return name[: len(name) - len(suffix_of(Path(name)))]
