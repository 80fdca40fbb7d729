"""Segmentations as Slicer, highdicom and planning systems save them, and as those programs read ours."""

import json
import shutil
import subprocess
from pathlib import Path

import highdicom
import nibabel as nib
import nrrd
import numpy as np
import pydicom
import pytest
import slicer
from pydicom import uid
from pydicom.data import get_testdata_file
from pydicom.sr.coding import Code
from vtk.util.numpy_support import numpy_to_vtk, vtk_to_numpy

from SuperResolutionLib import io
from SuperResolutionLib.cli.main import main
from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.io.segmentation import open_segmentation
from SuperResolutionLib.volume.grid import Grid
from SuperResolutionLib.volume.volume import Volume
from Testing.io.samples import dicom_slice, save_series

GRID = Grid.axis_aligned((9, 27, 25), (3, 1, 1))  # a frame is no whole number of bytes
BALLS = {'Tümor: "a"\\b': ((12, 12, 12), 8.2), "Core": ((13, 12, 12), 4.25), "Node": ((4, 22, 18), 3.2)}
COLOURS = [(255, 0, 0), (20, 200, 90), (250, 240, 10)]
KIDNEY = "~SCT^123037004^Anatomical Structure~SCT^64033007^Kidney~SCT^7771000^Left~"
STUDY = {"StudyDate": "20240101", "StudyTime": "101500", "StudyID": "1", "AccessionNumber": "", "PatientSex": "F"}


def ball(grid, centre, radius):
    return np.linalg.norm(grid.to_lps(np.moveaxis(np.indices(grid.shape), 0, -1)) - centre, axis=-1) < radius


def masks_on(grid):
    return [ball(grid, *each) for each in BALLS.values()]


def masks_of(segmentation):
    return [segmentation.layers[each.layer].acquired[:, :, :] == each.value for each in segmentation.segments]


def assert_are_the_balls(masks, grid):
    for mask, truth in zip(masks, masks_on(grid), strict=True):
        assert 2 * (mask & truth).sum() / (mask.sum() + truth.sum()) > 0.85


def run(line):
    return main(["run", *line.split(), "--method", "edge"])


def write_series(folder="ct", kept=slice(None), grid=GRID):
    voxels = 300 * masks_on(grid)[0] + np.random.default_rng(0).normal(40, 10, grid.shape)
    orientation = grid.ijk_to_lps[:3, :2].T.ravel()
    images = [
        dicom_slice(np.int16(voxels[k]), grid.to_lps([k, 0, 0]), orientation, SliceThickness=3, **STUDY)
        for k in np.arange(grid.shape[0])[kept]
    ]
    save_series(Path(folder), images)
    return images


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_seg(images, masks, kind="BINARY", name="drawn.dcm"):
    category, organ = Code("123037004", "SCT", "Anatomical Structure"), Code("64033007", "SCT", "Kidney")
    described = [
        highdicom.seg.SegmentDescription(
            number, label[:5], category, organ, "MANUAL", display_color=highdicom.color.CIELabColor.from_rgb(*colour)
        )
        for number, label, colour in zip(range(1, len(masks) + 1), BALLS, COLOURS, strict=False)
    ]
    pixels = np.stack(masks, axis=-1) * (0.8 if kind == "FRACTIONAL" else np.uint8(1))
    seg = highdicom.seg.Segmentation(
        images, pixels, kind, described, uid.generate_uid(), 5, uid.generate_uid(), 1, "m", "m", "1", "1"
    )
    seg.SpecificCharacterSet = "ISO_IR 192"
    seg.save_as(name)


def item(**attributes):
    dataset = pydicom.Dataset()
    dataset.update(attributes)
    return dataset


def circle(centre, radius, axes=((1, 0, 0), (0, 1, 0))):
    angles = np.linspace(0, 2 * np.pi, 360, endpoint=False)
    return centre + radius * np.column_stack([np.cos(angles), np.sin(angles)]) @ axes


def write_rtstruct(regions, frame="1.2.3.5", series="1.2.3.6.1"):
    """`regions` are lists of contours by name. Planning systems often leave out the preamble."""
    study = item(RTReferencedSeriesSequence=[item(SeriesInstanceUID=series)])
    dataset = item(SpecificCharacterSet="ISO_IR 192", Modality="RTSTRUCT", SOPClassUID=uid.RTStructureSetStorage)
    dataset.ReferencedFrameOfReferenceSequence = [item(FrameOfReferenceUID=frame, RTReferencedStudySequence=[study])]
    dataset.StructureSetROISequence = [item(ROINumber=7 * n, ROIName=name[:5]) for n, name in enumerate(regions)]
    dataset.ROIContourSequence = [
        item(
            ReferencedROINumber=7 * n,
            ROIDisplayColor=list(COLOURS[n % 3]),
            ContourSequence=[
                item(
                    ContourGeometricType={1: "POINT", 2: "OPEN_PLANAR"}.get(len(points), "CLOSED_PLANAR"),
                    ContourData=[f"{value:.4f}" for value in np.ravel(points)],
                )
                for points in contours
            ],
        )
        for n, contours in reversed(list(enumerate(regions.values())))
    ]
    dataset.save_as("drawn.dcm", implicit_vr=True)


def contoured(grid, kept=slice(None)):
    axes = grid.ijk_to_lps[:3, :2].T
    normal, regions = np.cross(*axes), {}
    for name, (centre, radius) in BALLS.items():
        heights = (grid.to_lps([[k, 0, 0] for k in range(grid.shape[0])])[kept] - centre) @ normal
        regions[name] = [
            circle(centre + h * normal, (radius**2 - h**2) ** 0.5, axes) for h in heights if abs(h) < radius
        ]
    return regions


def write_with_slicer(path):
    """It crops the voxels to the segments."""
    scene = slicer.vtkMRMLScene()
    node = scene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    for name, mask, colour in zip(BALLS, masks_on(GRID), COLOURS, strict=True):
        data, segment = slicer.vtkOrientedImageData(), slicer.vtkSegment()
        data.SetDimensions(GRID.size_ijk)
        data.SetSpacing(1, 1, 3)
        data.SetDirections([[-1, 0, 0], [0, -1, 0], [0, 0, 1]])
        data.GetPointData().SetScalars(numpy_to_vtk(np.uint8(mask).ravel(), deep=True))
        segment.SetName(name)
        segment.SetColor(*np.divide(colour, 255))
        segment.SetTag("TerminologyEntry", f"General{KIDNEY}Regions~^^~^^")
        segment.AddRepresentation("Binary labelmap", data)
        node.GetSegmentation().AddSegment(segment, f"id {len(name)}{name[0]}")
    storage = scene.AddNewNodeByClass("vtkMRMLSegmentationStorageNode")
    storage.SetFileName(path)
    assert storage.WriteData(node)


def read_with_slicer(path, grid):
    """Each segment's identifier, name, colour and terminology; and its mask."""
    scene = slicer.vtkMRMLScene()
    node, storage = map(scene.AddNewNodeByClass, ("vtkMRMLSegmentationNode", "vtkMRMLSegmentationStorageNode"))
    storage.SetFileName(path)
    assert storage.ReadData(node)
    facts, masks = [], []
    for identifier in node.GetSegmentation().GetSegmentIDs():
        segment = node.GetSegmentation().GetSegment(identifier)
        colour = tuple(round(255 * part) for part in segment.GetColor())
        facts.append((identifier, segment.GetName(), colour, segment.GetTerminology()))
        data = segment.GetRepresentation("Binary labelmap")
        if grid:
            assert data.GetOrigin() == pytest.approx(grid.to_lps([0, 0, 0]) * (-1, -1, 1))
            masks.append(vtk_to_numpy(data.GetPointData().GetScalars()).reshape(grid.shape) == segment.GetLabelValue())
    return facts, masks


def test_slicer_gets_its_segments_back_with_names_colours_and_overlaps():
    write_series()
    write_with_slicer("drawn.seg.nrrd")
    assert run("ct -o sharp.nii.gz --labels drawn.seg.nrrd") == 0
    grid = io.open_source("sharp.nii.gz").grid
    facts, masks = read_with_slicer("sharp_drawn.seg.nrrd", grid)
    assert facts == read_with_slicer("drawn.seg.nrrd", None)[0] and [name for _, name, *_ in facts] == list(BALLS)
    assert_are_the_balls(masks, grid)
    assert "Core" not in Path("sharp.json").read_text()


def test_a_segmentation_by_itself_keeps_its_segments():
    write_with_slicer("drawn.seg.nrrd")
    assert main(["run", "drawn.seg.nrrd", "-o", "fine.seg.nrrd"]) == 0
    facts, masks = read_with_slicer("fine.seg.nrrd", grid := io.open_source("fine.seg.nrrd").grid)
    assert facts == read_with_slicer("drawn.seg.nrrd", None)[0]
    assert_are_the_balls(masks, grid)


def test_an_old_seg_nrrd_has_a_layer_for_each_segment():
    header = {"space": "LPS", "kinds": ["list", *["domain"] * 3], "space directions": [[np.nan] * 3, *np.eye(3)]}
    header |= {f"Segment{n}_Name": name for n, name in enumerate("abc")}
    nrrd.write("old.nrrd", np.uint8([mask.T for mask in masks_on(GRID)]), header)
    np.testing.assert_array_equal(masks_of(open_segmentation("old.nrrd", [])), masks_on(GRID))


TILTED = Grid(GRID.shape, GRID.index_to_lps @ [[1, -0.28 / 3, 0, 1], [0, 0.96, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
STACKS = {"even": (GRID, slice(None)), "uneven": (GRID, [0, 1, 2, 3, 4, 6, 8]), "tilted": (TILTED, slice(None))}


@pytest.mark.parametrize("stack", STACKS)
@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "RTSTRUCT"])
def test_dicom_segments_are_read_onto_the_scans_own_slices(stack, kind):
    grid, kept = STACKS[stack]
    images, masks = write_series(kept=kept, grid=grid), [mask[kept] for mask in masks_on(grid)]
    write_rtstruct(contoured(grid, kept)) if kind == "RTSTRUCT" else write_seg(images, masks, kind)
    scan = io.open_source("ct")
    found = open_segmentation("drawn.dcm", [scan])
    np.testing.assert_array_equal(masks_of(found), masks)
    np.testing.assert_allclose(found.layers[0].grid.corners_lps(), scan.grid.corners_lps(), atol=1e-2)
    assert [(each.name, each.layer) for each in found.segments] == [("Tümor", 0), ("Core", 1), ("Node", 0)]
    np.testing.assert_allclose([each.colour for each in found.segments], np.divide(COLOURS, 255), atol=0.01)


def test_a_seg_of_the_label_map_kind_in_a_folder_of_its_own():
    images, masks = write_series(), masks_on(GRID)[::2]
    Path("folder").mkdir()
    write_seg(images, masks, "LABELMAP", "folder/1-1")
    np.testing.assert_array_equal(masks_of(open_segmentation("folder", [io.open_source("ct")])), masks)


@pytest.mark.parametrize("kind", ["SEG", "RTSTRUCT"])
@pytest.mark.parametrize("scan", ["reordered", "thinner", "three times thinner", "coronal"])
def test_dicom_segments_fit_any_scan_of_the_exam(kind, scan):
    images = write_series()
    write_rtstruct(contoured(GRID)) if kind == "RTSTRUCT" else write_seg(images, masks_on(GRID))
    grid = {
        "reordered": Grid((25, 9, 27), GRID.index_to_lps @ [[0, -1, 0, 8], [0, 0, 1, 0], [1, 0, 0, 0], [0, 0, 0, 1]]),
        "thinner": GRID.with_spacing((2, 1, 1)),
        "three times thinner": GRID.with_spacing(1),
        "coronal": GRID.with_spacing((1, 3, 1)),
    }[scan]
    noise = np.random.default_rng(0).normal(size=grid.shape)
    io.write_volume(Volume(np.float32(30 * masks_on(grid)[0] + noise), grid), "scan.nii")
    assert run("scan.nii -o sharp.nii --labels drawn.dcm --spacing 1") == 0
    made = open_segmentation("sharp_drawn.seg.nrrd", [])
    assert_are_the_balls(masks_of(made), made.layers[0].grid)


def test_contours_with_holes_points_and_lines():
    write_series()
    ring, line = [circle(np.array([12, 12, 6]), radius) for radius in (9.1, 4.1)], [[1, 1, 3], [9, 9, 3]]
    write_rtstruct(
        {"ring": ring, "point": [[[3.2, 4.9, 13]]], "line": [line], "wide": [circle(np.array([0, 0, 9]), 99)]}
    )
    found = open_segmentation("drawn.dcm", [io.open_source("ct")])
    ring, point, line, wide = masks_of(found)
    distance = np.hypot(*np.indices(GRID.shape[1:]) - 12)
    assert (ring[2] == ((distance > 4.1) & (distance < 9.1))).all() and ring.sum() == ring[2].sum()
    assert np.argwhere(point).tolist() == [[4, 5, 3]] and not line.any() and wide.sum() == wide[3].size
    assert found.notes == ("1 open contour(s) of drawn.dcm enclose nothing, and are left out.",)


def test_labels_of_another_exam_and_damaged_files_are_refused():
    images = write_series()
    write_rtstruct(contoured(GRID), frame="1.2.9", series="1.2.8")
    with pytest.raises(SuperResolutionError, match="another frame of reference"):
        open_segmentation("drawn.dcm", [io.open_source("ct")])
    write_seg(images, masks_on(GRID))
    Path("drawn.dcm").write_bytes(Path("drawn.dcm").read_bytes()[:-200])
    with pytest.raises(SuperResolutionError, match="cut short"):
        open_segmentation("drawn.dcm", [io.open_source("ct")])


def test_a_structure_set_of_another_program():
    grid = Grid.from_ijk((100, 80, 5), [[5, 0, 0, -247.5], [0, 5, 0, -197.5], [0, 0, 10, -210], [0, 0, 0, 1]])
    scan = io.Source((Volume(np.zeros(grid.shape), grid),))
    found = open_segmentation(get_testdata_file("rtstruct.dcm", download=False), [scan])
    assert [each.name for each in found.segments] == ["patient", "Isocenter 1", "Isocenter 2"]
    assert masks_of(found)[0].sum(axis=(1, 2)).tolist() == [0, 80 * 60, 80 * 60, 80 * 60, 0]


@pytest.mark.parametrize("source", ["ct", "scan.nii"])
def test_beside_a_dicom_result_there_is_a_valid_seg(source):
    write_series()
    io.write_volume(io.read_volume("ct"), "scan.nii")
    write_with_slicer("drawn.seg.nrrd")
    assert run(f"{source} -o sharp/ --labels drawn.seg.nrrd") == 0
    seg, images = highdicom.seg.segread("sharp_drawn.dcm"), [*map(pydicom.dcmread, sorted(Path("sharp").iterdir()))]
    uids = [image.SOPInstanceUID for image in images]
    pixels = seg.get_pixels_by_source_instance(uids, assert_missing_frames_are_empty=True)
    assert_are_the_balls(np.moveaxis(pixels, -1, 0) > 0, io.open_source("sharp").grid)
    assert (seg.StudyInstanceUID, seg.PatientID) == (images[0].StudyInstanceUID, images[0].PatientID)
    back = open_segmentation("sharp_drawn.dcm", [io.open_source("sharp")])
    assert [each.name for each in back.segments] == ['Tümor: "a" b', "Core", "Node"]
    assert all(KIDNEY in each.fields["Tags"] for each in back.segments)
    np.testing.assert_allclose([each.colour for each in back.segments], np.divide(COLOURS, 255), atol=0.01)
    assert run(f"{source} -o sharp/ --labels drawn.seg.nrrd") == 1
    if not shutil.which("dciodvfy"):
        pytest.skip("needs dciodvfy, from dicom3tools")
    report = subprocess.run(["dciodvfy", "sharp_drawn.dcm"], capture_output=True, text=True, errors="replace").stderr
    assert "Segmentation\n" in report and not [line for line in report.splitlines() if "Error" in line]


def test_a_given_spacing_holds_for_the_scans_labels_and_channels_are_layers():
    noise = np.random.default_rng(0).normal(size=GRID.shape)
    nib.save(nib.Nifti1Image(np.float32(30 * masks_on(GRID)[0] + noise).T, np.diag([-1, -1, 1, 1])), "scan.nii")
    nib.save(nib.Nifti1Image(np.uint8(masks_on(GRID)).T, np.diag([-1, -1, 1, 1])), "seg.nii")
    assert run("scan.nii -o sharp.nii --labels seg.nii --input-spacing 1,1,3") == 0
    made = io.open_source("sharp_seg.nii")
    assert_are_the_balls(made.stacked() > 0, made.grid)
    assert json.loads(Path("sharp.json").read_text())["SuperResolution"]["notes"] == []
