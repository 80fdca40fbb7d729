"""Small DICOM series with the geometry that clinics make, for the tests here and in the desktop application."""

import numpy as np
import pydicom
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, MRImageStorage, generate_uid

UNEVEN = (0, 3, 6, 9, 12, 15, 21, 27, 33, 39)
"""Table positions in mm: thin slices through the base, and thick ones above."""
BALL_LPS = np.array([16.0, 17.0, 22.0])


def write_series(folder, heights=UNEVEN, tilt_degrees=0.0, **fields):
    """A ball of radius 8 mm around `BALL_LPS`, in slices as thick as they are apart. Returns the files."""
    folder.mkdir(parents=True, exist_ok=True)
    tilt = np.radians(tilt_degrees)
    along_i, along_j = np.array([1.0, 0, 0]), np.array([0, np.cos(tilt), -np.sin(tilt)])
    shared = {
        "Modality": "CT",
        "PatientName": "Phantom",
        "PatientID": "phantom",
        "SeriesDescription": "Ball",
        "SeriesNumber": 2,
        **{name: generate_uid() for name in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")},
        "ImageOrientationPatient": np.round([*along_i, *along_j], 8).tolist(),
        "PixelSpacing": [1, 1],
        **fields,
    }
    rows, columns = np.indices((36, 32))[..., None]
    for number, (height, gap) in enumerate(zip(heights, np.diff(heights, prepend=-heights[1]), strict=True)):
        dataset = pydicom.Dataset()
        dataset.update(shared)
        dataset.SOPClassUID = CTImageStorage if dataset.Modality == "CT" else MRImageStorage
        dataset.SOPInstanceUID, dataset.InstanceNumber = generate_uid(), number + 1
        dataset.ImagePositionPatient, dataset.SliceThickness = [0, 0, height], float(gap)
        points = columns * along_i + rows * along_j + (0, 0, height)
        depths = np.linspace(-0.45, 0.45, 10)[:, None, None, None] * gap * np.cross(along_i, along_j)
        inside = np.linalg.norm(points + depths - BALL_LPS, axis=-1) < 8
        dataset.set_pixel_data(
            (1000 * inside.mean(axis=0)).astype(np.int16), "MONOCHROME2", 16, generate_instance_uid=False
        )
        dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        dataset.save_as(folder / f"{number:02}.dcm", enforce_file_format=True)
    return sorted(folder.iterdir())


def t2_fields():
    """For `write_series`: what the T2 series of one new study share."""
    timing = {"RepetitionTime": 4000, "EchoTime": 100, "FlipAngle": 150}
    return {"Modality": "MR", "StudyInstanceUID": generate_uid(), "ScanningSequence": "SE", **timing}
