"""Volumes from and to files."""

from pathlib import Path
from typing import Any

from ..atomic import atomic_path
from ..errors import SuperResolutionError
from ..volume import Volume


def read_volume(path: str | Path, *, input_spacing: Any = None) -> Volume:
    import SimpleITK as sitk

    from .images import grid_of

    try:
        image = sitk.ReadImage(path)
    except RuntimeError as error:
        raise SuperResolutionError(f"cannot read {path}") from error
    return Volume(sitk.GetArrayFromImage(image), grid_of(image), Path(path).name)


def write_volume(volume: Volume, path: str | Path, *, overwrite: bool = False) -> None:
    import SimpleITK as sitk

    from .images import to_image

    if Path(path).exists() and not overwrite:
        raise SuperResolutionError(f"{path} exists; pass --overwrite to replace it")
    with atomic_path(path) as partial:
        sitk.WriteImage(to_image(volume), partial)


def find_volumes(folder: str | Path) -> list[Path]:
    return sorted(path for path in Path(folder).rglob("*") if path.name.endswith((".nii", ".nii.gz", ".nrrd", ".mha")))
