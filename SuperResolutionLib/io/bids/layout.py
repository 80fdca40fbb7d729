"""The layout of a BIDS data set: which files apply to a scan, and which scans are meant to be enlarged."""

from __future__ import annotations

from pathlib import Path

from ..formats import sidecar_path, suffix_of

DESCRIPTION = "dataset_description.json"
ASL_CONTEXT = "context.tsv"
"""What follows a perfusion series' name in that of its table of labels and controls."""


def is_data_set(folder: Path) -> bool:
    return (folder / DESCRIPTION).is_file()


def applying_to(scan: Path, ending: str) -> list[Path]:
    """The files with that ending which describe a scan, by the inheritance principle. The most specific is last."""
    stem, folders = sidecar_path(scan).stem, scan.absolute().parents[:4]
    depth = next((number + 1 for number, folder in enumerate(folders) if is_data_set(folder)), 0)
    own, (*entities, kind) = folders[0] / (stem + ending), stem.split("_")

    def applies(file: Path) -> bool:
        *some, its_kind = file.name.removesuffix(ending).split("_")
        return its_kind == kind and set(some) <= set(entities) and file != own

    shared = [
        file
        for folder in reversed(folders[:depth])
        for file in sorted(filter(applies, folder.glob(f"*{ending}")), key=lambda file: len(file.name))
    ]
    return [file for file in (*shared, own) if file.is_file()]


def reason_to_leave(relative: Path) -> str | None:
    """Why a volume at this place in a data set is not enlarged by default."""
    if not relative.parts[0].startswith("sub-"):
        return f"in {relative.parts[0]}/" if len(relative.parts) > 1 else "belongs to no subject"
    if relative.parent.name == "fmap" or "_part-phase_" in relative.name:
        return "a field map or a phase image"
    return None if suffix_of(relative).startswith(".nii") else "not NIfTI"
