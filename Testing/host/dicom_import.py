"""Loading a series as Slicer's DICOM module does (DICOMScalarVolumePlugin.py and DICOMPlugin.py)."""

import numpy as np
import pydicom
import SimpleITK as sitk
import slicer

from . import scene


def load_series(host, files, corrected=True):
    """The slices arrive evenly spaced and untilted; `corrected` adds the transform that moves each to its place."""
    headers = [pydicom.dcmread(file, stop_before_pixels=True) for file in files]
    cosines = np.reshape(headers[0].ImageOrientationPatient, (2, 3)).astype(float)
    along_i, along_j = cosines / np.linalg.norm(cosines, axis=1, keepdims=True)  # as ITK does
    normal = np.cross(along_i, along_j)
    headers.sort(key=lambda header: np.dot(header.ImagePositionPatient, normal))
    for header in headers:
        host.dicom_files[header.SOPInstanceUID] = header.filename
        for element in header:
            text = "\\".join(map(str, element.value)) if element.VM > 1 else str(element.value or "")
            host.dicom_values[header.SOPInstanceUID, f"{element.tag.group:04X},{element.tag.element:04X}"] = text

    origins = np.array([header.ImagePositionPatient for header in headers], float)
    step = normal * np.linalg.norm(origins[-1] - origins[0]) / (len(origins) - 1)
    rows, columns = map(float, headers[0].PixelSpacing)
    ijk_to_ras = np.eye(4)
    ijk_to_ras[:3] = np.transpose(np.array([along_i * columns, along_j * rows, step, origins[0]]) * (-1, -1, 1))
    voxels = np.concatenate([sitk.GetArrayFromImage(sitk.ReadImage(header.filename)) for header in headers])
    volume = slicer.util.addVolumeFromArray(voxels, ijk_to_ras, "Series")
    volume.SetAttribute("DICOM.instanceUIDs", " ".join(header.SOPInstanceUID for header in headers))
    shifts = origins - origins[0] - np.outer(range(len(origins)), step)
    if corrected and np.abs(shifts).max() > 1e-3:
        scene.shift_slices(volume, shifts * (-1, -1, 1), is_silent=True)

    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    patient = hierarchy.CreateSubjectItem(hierarchy.GetSceneItemID(), "Patient")
    study = hierarchy.CreateStudyItem(patient, "Study")
    for holder, keyword in ((patient, "PatientName"), (patient, "PatientID"), (study, "StudyInstanceUID")):
        hierarchy.SetItemAttribute(holder, f"DICOM.{keyword}", str(headers[0].get(keyword, "")))
    hierarchy.SetItemAttribute(
        study, "DICOM.StudyDescription", headers[0].get("StudyDescription") or "No study description"
    )
    hierarchy.SetItemParent(item := hierarchy.GetItemByDataNode(volume), study)
    hierarchy.SetItemUID(item, "DICOM", headers[0].SeriesInstanceUID)
    for keyword in ("Modality", "FrameOfReferenceUID", "SeriesDescription", "SeriesNumber"):
        hierarchy.SetItemAttribute(item, f"DICOM.{keyword}", str(headers[0].get(keyword, "")))
    return volume
