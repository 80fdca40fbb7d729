"""Writing a result, atomically, in the format that its name asks for."""

from __future__ import annotations

from ..runtime.atomic import atomic_path
from ..runtime.locks import claimed
from ..volume.volume import Volume
from .destination import PathLike, check_capacity, check_destination, output_format
from .lazy import missing_package
from .nrrd.writing import write_nrrd
from .source import Source


def write_volume(volume: Volume, path: PathLike, *, overwrite: bool = False) -> None:
    """A name that ends in a slash gives a DICOM folder; pass it as a string, since a Path drops the slash."""
    write_source(Source((volume,)), path, overwrite=overwrite)


def write_source(source: Source, path: PathLike, *, overwrite: bool = False, modality: str | None = None) -> None:
    """`modality` labels a DICOM series whose source is not DICOM."""
    check_destination(path, overwrite=overwrite)
    check_capacity(path, source.grid, source.dtype, len(source.frames), forms=source.forms)
    kind = output_format(path)
    try:
        with claimed(path), atomic_path(path, rescue=True) as partial:
            if kind == "DICOM":
                from .dicom.writing import write_dicom

                write_dicom(source, partial, modality)
            elif kind == "TIFF":
                from .tiff.pages import write_tiff

                write_tiff(source, partial)
            elif kind == "OME-Zarr":
                from .zarr.ome import write_ome_zarr

                write_ome_zarr(source, partial)
            elif kind == "NIfTI":
                from .nifti.writing import write_nifti

                write_nifti(source, partial)
            elif kind == "MetaImage":
                from .metaimage import write_metaimage

                write_metaimage(source, partial)
            else:
                write_nrrd(source, partial)
            check_destination(path, overwrite=overwrite)  # something may have appeared there meanwhile
    except ModuleNotFoundError as error:
        raise missing_package(error, f"writing {kind}") from error
