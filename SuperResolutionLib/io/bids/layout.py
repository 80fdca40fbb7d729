"""The layout of a BIDS data set: which files apply to a scan, and what its derivative is called."""

from __future__ import annotations

import json
from pathlib import Path

from ... import __version__
from ...runtime.atomic import atomic_path
from ..formats import sidecar_path, suffix_of

_DESCRIPTION = "dataset_description.json"
_LABEL = "superres"


def is_data_set(folder: Path) -> bool:
    return (folder / _DESCRIPTION).is_file()


def applying_to(scan: Path, extension: str) -> list[Path]:
    """The files of that extension which describe a scan, by the inheritance principle. The most specific is last."""
    own, folders = sidecar_path(scan.absolute()).with_suffix(extension), scan.absolute().parents[:4]
    depth = next((number + 1 for number, folder in enumerate(folders) if is_data_set(folder)), 0)
    *entities, kind = own.stem.split("_")

    def applies(file: Path) -> bool:
        *some, its_kind = file.stem.split("_")
        return its_kind == kind and set(some) <= set(entities) and file != own

    shared = [
        file
        for folder in reversed(folders[:depth])
        for file in sorted(filter(applies, folder.glob(f"*{extension}")), key=lambda file: len(file.name))
    ]
    return [file for file in (*shared, own) if file.is_file()]


def reason_to_leave(relative: Path) -> str | None:
    """Why a volume at this place in a data set is not enlarged by default."""
    if not relative.parts[0].startswith("sub-"):
        return f"in {relative.parts[0]}/" if len(relative.parts) > 1 else "belongs to no subject"
    if relative.parent.name == "fmap" or "_part-phase_" in relative.name:
        return "a field map or a phase image"
    return None if suffix_of(relative).startswith(".nii") else "not NIfTI"


def derivative_name(name: Path) -> Path:
    """Both are without their extension. A derivative must not have the name of a raw file."""
    *entities, kind = name.name.split("_")
    earlier = "".join(entity.removeprefix("desc-") for entity in entities if entity.startswith("desc-"))
    others = (entity for entity in entities if not entity.startswith("desc-"))
    return name.with_name("_".join([*others, f"desc-{earlier}{_LABEL}", kind])) if entities else name


def describe_derivative(folder: Path) -> None:
    """A description that is there already is kept."""
    if (folder / _DESCRIPTION).exists() or (folder / _DESCRIPTION).is_symlink():
        return
    fields = {"Name": "SuperResolution", "BIDSVersion": "1.10.0", "DatasetType": "derivative"}
    text = json.dumps({**fields, "GeneratedBy": [{"Name": "SuperResolution", "Version": __version__}]}, indent=2)
    with atomic_path(folder / _DESCRIPTION) as partial:
        partial.write_text(text + "\n", encoding="utf-8")
