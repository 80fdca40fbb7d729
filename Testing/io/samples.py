"""Generated volumes and DICOM files, written without the code under test."""

from dataclasses import replace

import numpy as np
import pydicom
from hypothesis import strategies as st
from pydicom import uid
from scipy.spatial.transform import Rotation

from SuperResolutionLib import io
from SuperResolutionLib.volume.grid import Grid
from SuperResolutionLib.volume.volume import Volume

IDENTIFIERS = {"PatientName": "Canary^Zoe", "PatientID": "ID-73105", "PatientBirthDate": "19570412"}
AXIAL = (1, 0, 0, 0, 1, 0)
MR = {"Modality": "MR", "SOPClassUID": uid.MRImageStorage}


def random_volume(shape=(5, 12, 14), dtype="int16", seed=0, *, turned=True, mirrored=False, shear=0.0):
    rng = np.random.default_rng(seed)
    matrix = np.eye(4)
    matrix[:3, :3] = np.diag([0.7, 0.9, -2.5 if mirrored else 2.5])
    matrix[1, 2] = shear
    if turned:
        matrix[:3, :3] = Rotation.from_rotvec(rng.normal(size=3)).as_matrix() @ matrix[:3, :3]
    matrix[:3, 3] = rng.uniform(-100, 100, 3)
    low, high = (-1000, 1000) if np.dtype(dtype).kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return Volume(rng.uniform(low, high, shape).astype(dtype), Grid.from_ijk(shape[::-1], matrix))


def volumes(dtypes=("uint8", "int8", "int16", "uint16", "int32", "float32", "float64"), shears=(0.0,)):
    return st.builds(
        random_volume,
        shape=st.tuples(st.integers(2, 6), st.integers(2, 9), st.integers(2, 9)),
        dtype=st.sampled_from(dtypes),
        seed=st.integers(0, 1000),
        turned=st.booleans(),
        mirrored=st.booleans(),
        shear=st.sampled_from(shears),
    )


def assert_same_anatomy(volume, voxels, ijk_to_lps, tolerance=0.0):
    """Each voxel has the expected value at the expected place, whatever the order of the axes."""
    assert volume.voxels.size == voxels.size
    every = np.indices(voxels.shape).reshape(3, -1).T[:: 1 + voxels.size // 50_000]
    indices = volume.grid.to_index(every[:, ::-1] @ ijk_to_lps[:3, :3].T + ijk_to_lps[:3, 3])
    np.testing.assert_allclose(indices, indices.round(), atol=0.01)
    assert indices.min() > -0.5
    found = volume.voxels[tuple(indices.round().astype(int).T)]
    np.testing.assert_allclose(found, voxels[tuple(every.T)], rtol=1e-6, atol=tolerance)


def doubled(source):
    """Stands in for a result: each voxel as eight, on the grid that a job would choose."""
    grid = source.grid.with_spacing(source.grid.spacing / 2)
    frames = zip(source.frames, source.stacked().repeat(2, 1).repeat(2, 2).repeat(2, 3), strict=True)
    return replace(source, frames=tuple(replace(frame, voxels=voxels, grid=grid) for frame, voxels in frames))


def written_images(source, folder, **options):
    io.write_source(source, f"{folder}/", **options)
    return [pydicom.dcmread(path) for path in sorted(folder.iterdir())]


def dicom_slice(pixels, position, orientation=AXIAL, series=1, **attributes):
    dataset = pydicom.Dataset()
    dataset.file_meta = pydicom.dataset.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.update(IDENTIFIERS)
    dataset.SOPClassUID, dataset.SOPInstanceUID, dataset.Modality = uid.CTImageStorage, uid.generate_uid(), "CT"
    dataset.StudyInstanceUID, dataset.FrameOfReferenceUID = "1.2.3.4", "1.2.3.5"
    dataset.SeriesInstanceUID, dataset.SeriesNumber = f"1.2.3.6.{series}", series
    dataset.ImageType = ["ORIGINAL", "PRIMARY", "AXIAL"]
    dataset.ImagePositionPatient = [f"{value:.4f}" for value in position]
    dataset.ImageOrientationPatient = [f"{value:.6f}" for value in orientation]
    dataset.PixelSpacing = [1, 1]
    colours = "MONOCHROME2" if pixels.ndim == 2 else "RGB"
    dataset.set_pixel_data(pixels, colours, 8 * pixels.itemsize, generate_instance_uid=False)
    dataset.update(attributes)
    return dataset


def save_series(folder, datasets, prefix="IM"):
    """Under names without an extension, in an order that says nothing about position."""
    folder.mkdir(parents=True, exist_ok=True)
    for number, dataset in zip(np.random.default_rng(0).permutation(len(datasets)), datasets, strict=True):
        dataset.save_as(folder / f"{prefix}{number}", enforce_file_format=True)
    return folder


def axial_series(folder, voxels, gap=2.0, prefix="IM", **attributes):
    datasets = [dicom_slice(plane, (0, 0, gap * k), **attributes) for k, plane in enumerate(voxels)]
    return save_series(folder, datasets, prefix)


SPHERE_CENTRE, SPHERE_RADIUS = np.array([3.0, -2.0, 21.0]), 11.0


def tilted_sphere_series(folder):
    """A ball of 1000 HU in air, seen with 20 degrees of tilt, two slice spacings, a missing slice and padding."""
    along_j = np.array([0, np.cos(np.radians(20)), -np.sin(np.radians(20))])
    j, i = np.indices((40, 36))
    datasets = []
    for table in [*np.delete(np.arange(0, 20, 2.0), 7), *np.arange(20, 42, 3.0)]:
        corner = np.array([-15, -21, table + 7])
        distance = np.linalg.norm(corner + i[..., None] * [1, 0, 0] + j[..., None] * along_j - SPHERE_CENTRE, axis=-1)
        hounsfield = -1000 * np.tanh((distance - SPHERE_RADIUS) / 1.5)
        hounsfield[np.hypot(j - 19.5, i - 17.5) > 21] = -3024
        stored = np.rint(hounsfield + 1024).astype(np.int16)
        datasets.append(dicom_slice(stored, corner, (1, 0, 0, *along_j), RescaleSlope=1, RescaleIntercept=-1024))
    return save_series(folder, datasets)


def assert_round_and_in_place(volume):
    inside = volume.grid.to_lps(np.argwhere(volume.voxels > 0))
    weights = ((volume.voxels + 1000.0) / 2000).clip(0).ravel() * (volume.voxels.ravel() > -900)
    points = volume.grid.to_lps(np.indices(volume.grid.shape).reshape(3, -1).T)
    np.testing.assert_allclose(np.average(points, axis=0, weights=weights), SPHERE_CENTRE, atol=0.15)
    radii = np.sqrt(5 * np.linalg.eigvalsh(np.cov(inside.T)))
    np.testing.assert_allclose(radii, SPHERE_RADIUS, rtol=0.03)
