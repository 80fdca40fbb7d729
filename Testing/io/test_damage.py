"""Files that were cut short or corrupted on their way give a message, and the libraries print nothing."""

import errno
import gzip
import tempfile
from unittest.mock import Mock

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile

from SuperResolutionLib import io
from SuperResolutionLib.errors import SuperResolutionError, TooLargeError
from SuperResolutionLib.io import lazy
from SuperResolutionLib.io.images import to_image
from Testing.io.samples import axial_series, random_volume

VOLUME = random_volume((6, 20, 24), "uint16")
VOLUME.voxels[:] //= 64
WITH_CHECKSUM = ["a.nii.gz", "packed.nrrd", "packed.mha", "a.mgz", "packed.tif", "a.ome.zarr", "a.zip"]
WITHOUT = ["a.nii", "a.nrrd", "a.mha", "a.tif", "plain.tif", "slices", "dicom", "mr_minc1.mnc", "mr_j2k_dicom"]


@pytest.fixture
def sample(request, tmp_path):
    """(the input, the file in it that is to be damaged)"""
    import shutil

    name = request.param
    path = tmp_path / name
    if name.startswith("mr_"):
        original = request.getfixturevalue("shared") / "volumes/formats" / name
        if original.is_dir():
            path.mkdir()
        for file in original.iterdir() if original.is_dir() else [original]:
            shutil.copyfile(file, path / file.name if original.is_dir() else path)
    elif name in ("packed.tif", "plain.tif"):
        tifffile.imwrite(path, VOLUME.voxels, compression="zlib" if "packed" in name else None, metadata=None)
    elif name.startswith("packed"):
        sitk.WriteImage(to_image(io.Source((VOLUME,))), path, True)
    elif name == "a.mgz":
        nib.MGHImage(VOLUME.voxels.T.astype(np.int16), np.eye(4)).to_filename(path)
    elif name == "slices":
        path.mkdir()
        for k, plane in enumerate(VOLUME.voxels):
            tifffile.imwrite(path / f"{k}.tif", plane)
    elif name in ("dicom", "a.zip"):
        axial_series(tmp_path / "dicom", VOLUME.voxels)
        shutil.make_archive(tmp_path / "a", "zip", tmp_path / "dicom")
    else:
        io.write_volume(VOLUME, path)
    if name == "a.ome.zarr":
        return path, path / "0/c/0/0/0"
    return path, min(path.iterdir()) if path.is_dir() else path


def outcome(path):
    try:
        return io.read_volume(path, input_spacing=1).voxels
    except SuperResolutionError as error:
        assert "\n" not in str(error)
        return None


@pytest.mark.parametrize("sample", WITH_CHECKSUM + WITHOUT, indirect=True)
def test_a_cut_never_gives_wrong_voxels(sample, capfd):
    path, file = sample
    content, whole = file.read_bytes(), outcome(path)
    assert whole is not None
    for length in [*range(0, 700, 47), *np.linspace(700, len(content) - 1, 25).astype(int)]:
        file.write_bytes(content[:length])
        voxels = outcome(path)
        assert voxels is None or (length > 0.9 * len(content) and np.array_equal(voxels, whole)), length
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("sample", WITH_CHECKSUM, indirect=True)
def test_corrupted_voxels_are_noticed_where_the_format_allows(sample, capfd):
    path, file = sample
    content, whole = file.read_bytes(), outcome(path)
    for share in (0.3, 0.5, 0.7):
        damaged = bytearray(content)
        damaged[int(share * len(content))] ^= 0x10
        file.write_bytes(damaged)
        voxels = outcome(path)
        assert voxels is None or np.array_equal(voxels, whole), share
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("sample", WITH_CHECKSUM + WITHOUT, indirect=True)
def test_a_corrupted_header_gives_a_volume_or_a_message(sample, capfd):
    path, file = sample
    content, rng = file.read_bytes(), np.random.default_rng(0)
    for _ in range(20):
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[rng.integers(0, 400, 3)] = rng.integers(0, 256, 3)
        file.write_bytes(damaged)
        voxels = outcome(path)
        assert voxels is None or voxels.ndim == 3
    assert capfd.readouterr() == ("", "")


def test_declared_sizes_are_checked_before_reading(tmp_path, monkeypatch):
    header = nib.Nifti1Header()
    header.set_data_shape((30000,) * 3)
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(100)))
    with pytest.raises(SuperResolutionError, match="cut short"):
        io.open_source(tmp_path / "a.nii.gz")

    text = "NRRD0004\ntype: short\ndimension: 3\nsizes: {0} {0} {0}\nendian: little\nencoding: gzip\n\n"
    (tmp_path / "a.nrrd").write_text(text.format(40000))
    with pytest.raises(TooLargeError, match="32768 voxels an axis"):
        io.open_source(tmp_path / "a.nrrd")
    (tmp_path / "a.nrrd").write_text(text.format(1000))
    monkeypatch.setattr(lazy, "available_bytes", lambda: 2**30)
    with pytest.raises(TooLargeError, match=r"ome\.zarr"):
        io.read_volume(tmp_path / "a.nrrd")


@pytest.mark.parametrize(
    ("failure", "raised"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), OSError),
        (OSError(errno.EMFILE, "Too many open files"), OSError),
        (OSError(errno.ENOMEM, "Cannot allocate memory"), MemoryError),
        (RuntimeError("ITK ERROR: Failed to allocate memory for image."), MemoryError),
    ],
)
@pytest.mark.parametrize(
    ("sample", "call"),
    [("a.mha", "SimpleITK.ImageFileReader.Execute"), ("dicom", "pydicom.dcmread"), ("a.nii", "numpy.memmap")],
    indirect=["sample"],
)
def test_a_lack_of_disk_or_memory_is_not_blamed_on_the_scan(sample, call, failure, raised, monkeypatch):
    monkeypatch.setattr(call, Mock(side_effect=failure))
    with pytest.raises(raised):
        io.read_volume(sample[0])


@pytest.mark.parametrize("sample", ["mr_j2k_dicom"], indirect=True)
def test_a_missing_decoder_is_not_blamed_on_the_scan(sample, monkeypatch):
    from pydicom.pixels.decoders import JPEG2000Decoder, JPEG2000LosslessDecoder

    for decoder in (JPEG2000Decoder, JPEG2000LosslessDecoder):
        monkeypatch.setattr(decoder, "_available", {})
    with pytest.raises(SuperResolutionError, match="no installed package decodes"):
        io.read_volume(sample[0])


@pytest.mark.parametrize("sample", ["a.mha"], indirect=True)
def test_a_full_temporary_folder_is_not_blamed_on_the_scan(sample, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.setattr(tempfile, "_candidate_tempdir_list", list)
    with pytest.raises(SuperResolutionError, match="temporary files"):
        io.read_volume(sample[0])
