"""NRRD against pynrrd, ITK and Slicer's own sequence reader."""

import bz2
import gzip
from dataclasses import replace

import nrrd
import numpy as np
import pytest
import SimpleITK as sitk

from SuperResolutionLib import io
from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.io.images import ijk_to_lps_of, to_image
from SuperResolutionLib.volume.grid import LPS_TO_RAS
from Testing.io.samples import assert_same_anatomy, doubled, random_volume

VOLUME = random_volume((3, 4, 5))
BYTES = VOLUME.voxels.astype("<i2").tobytes()
FRAMES = np.stack([VOLUME.voxels, VOLUME.voxels // 2])
IN_SPACE = "space: LPS\nspace directions: (20,0,0) (0,30,0) (0,0,80)\nspace origin: (100,0,0)"


def written(path, lines, data=BYTES, sizes="5 4 3", encoding="raw", text="utf-8"):
    start = f"NRRD0005\ntype: short\ndimension: {len(sizes.split())}\nsizes: {sizes}\nendian: little\n"
    path.write_bytes(f"{start}encoding: {encoding}\n{lines}\n\n".encode(text) + data)
    return path


@pytest.mark.parametrize(
    ("unit", "millimetres", "text"),
    [
        *((unit, 1e-3, "utf-8") for unit in ("microns", "um", "\u00b5m", "\u03bcm", "Micrometers")),
        ("\u00b5m", 1e-3, "latin-1"),
        *((unit, factor, "utf-8") for unit, factor in (("nm", 1e-6), ("cm", 10), ("m", 1e3), ("mm", 1), ("", 1))),
    ],
)
def test_units_of_space(tmp_path, unit, millimetres, text):
    units = f'"{unit}" ' * 3
    matrix = millimetres * np.array([[20, 0, 0, 100], [0, 30, 0, 0], [0, 0, 80, 0]])
    for lines in (f"{IN_SPACE}\nspace units: {units}", f"spacings: 20 30 80\naxis mins: 90 -15 -40\nunits: {units}"):
        assert_same_anatomy(io.read_volume(written(tmp_path / "a.nrrd", lines, text=text)), VOLUME.voxels, matrix)


def test_an_unknown_unit_is_refused_and_a_missing_spacing_is_named(tmp_path):
    path = written(tmp_path / "a.nrrd", f'{IN_SPACE}\nspace units: "pixel" "pixel" "pixel"')
    with pytest.raises(io.MissingSpacingError, match=r"'pixel'.*--input-spacing"):
        io.open_source(path)
    assert io.open_source(path, input_spacing=2).grid.spacing == pytest.approx(2)
    assert "1 mm is assumed" in io.open_source(written(path, "content: bare")).notes[0]
    assert not io.open_source(path, input_spacing=2).notes


@pytest.mark.parametrize(
    ("encoding", "data", "more"),
    [
        ("gzip", gzip.compress(b"abc" + BYTES), "byte skip: 3"),
        ("bzip2", bz2.compress(BYTES), "#"),
        ("raw", b"one\ntwo\n" + BYTES, "line skip: 2"),
        ("raw", b"another header" + BYTES, "byte skip: -1"),
        ("hex", BYTES.hex("\n", 7).encode(), "#"),
        ("ascii", " ".join(map(str, VOLUME.voxels.ravel())).encode(), "#"),
    ],
    ids=["gzip", "bzip2", "line skip", "the last bytes", "hex", "ascii"],
)
def test_encodings_and_skips(tmp_path, encoding, data, more):
    path = written(tmp_path / "a.nrrd", f"{IN_SPACE}\n{more}", data, encoding=encoding)
    np.testing.assert_array_equal(io.read_volume(path).voxels, VOLUME.voxels, strict=True)


@pytest.mark.parametrize("listing", ["Größe %02d.raw 0 2 1", "LIST\nGröße 00.raw\nGröße 01.raw\nGröße 02.raw"])
def test_a_file_for_each_slice_and_a_missing_one_is_named(tmp_path, listing):
    for k, plane in enumerate(VOLUME.voxels):
        plane.astype("<i2").tofile(tmp_path / f"Größe {k:02d}.raw")
    path = written(tmp_path / "a.nhdr", f"{IN_SPACE}\ndata file: {listing}", b"")
    np.testing.assert_array_equal(io.read_volume(path).voxels, VOLUME.voxels)
    (tmp_path / "Größe 01.raw").unlink()
    with pytest.raises(SuperResolutionError, match=r"Größe 01\.raw, which is missing"):
        io.read_volume(path)


@pytest.mark.parametrize(
    ("spelling", "dtype"),
    [
        ("uchar", "u1"),
        ("signed char", "i1"),
        ("unsigned short int", "u2"),
        ("int16_t", "i2"),
        ("uint", "u4"),
        ("int", "i4"),
        ("long long int", "i8"),
        ("ulonglong", "u8"),
        ("float", "f4"),
        ("double", "f8"),
    ],
)
def test_spellings_of_voxel_types(tmp_path, spelling, dtype):
    path = written(tmp_path / "a.nrrd", IN_SPACE, bytes(8 * 60))
    path.write_bytes(path.read_bytes().replace(b"type: short", f"type: {spelling}".encode()))
    assert io.open_source(path).dtype == dtype


@pytest.mark.parametrize(
    "lines",
    [
        'kinds: space space space time\nspacings: 20 30 80 500\nunits: "mm" "mm" "mm" "ms"',
        "kinds: space space space time\nspace: LPS\nspace directions: (20,0,0) (0,30,0) (0,0,80) none\n"
        'spacings: nan nan nan 0.5\nunits: "" "" "" "s"',
        'space: LPST\nspace directions: (20,0,0,0) (0,30,0,0) (0,0,80,0) (0,0,0,500)\nspace units: "mm" "mm" "mm" "ms"',
    ],
)
def test_a_time_axis_in_each_of_its_forms(tmp_path, lines):
    source = io.open_source(written(tmp_path / "a.nrrd", lines, FRAMES.astype("<i2").tobytes(), "5 4 3 2"))
    np.testing.assert_array_equal(source.stacked(), FRAMES)
    assert (source.frame_step, *source.grid.spacing_ijk) == (0.5, 20, 30, 80)


def test_4d_as_itk_and_so_release_0_1_0_writes_it(tmp_path):
    sitk.WriteImage(to_image(io.Source(tuple(replace(VOLUME, voxels=v) for v in FRAMES), 2.5)), tmp_path / "a.nrrd")
    source = io.open_source(tmp_path / "a.nrrd").in_memory()
    assert source.frame_step == 2.5
    assert_same_anatomy(source.frames[1], FRAMES[1], VOLUME.grid.ijk_to_lps)


def test_itk_opens_what_is_written(tmp_path):
    io.write_volume(VOLUME, tmp_path / "a.nrrd")
    image = sitk.ReadImage(tmp_path / "a.nrrd")
    assert_same_anatomy(VOLUME, sitk.GetArrayFromImage(image), ijk_to_lps_of(image))


def test_a_sequence_of_slicers_returns_as_one(tmp_path):
    slicer = pytest.importorskip("slicer")
    from vtk.util import numpy_support

    def storage(name):
        node = slicer.vtkMRMLVolumeSequenceStorageNode()
        node.SetFileName(str(tmp_path / name))
        return node

    scene = slicer.vtkMRMLScene()
    before, after = (scene.AddNode(slicer.vtkMRMLSequenceNode()) for _ in range(2))
    before.SetIndexName("phase")
    before.SetIndexUnit("%")
    for index, voxels in zip(("10", "75"), FRAMES, strict=True):
        io.write_volume(replace(VOLUME, voxels=voxels), tmp_path / f"{index}.nrrd")
        node, reader = slicer.vtkMRMLScalarVolumeNode(), slicer.vtkMRMLVolumeArchetypeStorageNode()
        reader.SetFileName(str(tmp_path / f"{index}.nrrd"))
        assert reader.ReadData(node)
        before.SetDataNodeAtValue(node, index)
    assert storage("in.seq.nrrd").WriteData(before)

    result = doubled(io.open_source(tmp_path / "in.seq.nrrd"))
    io.write_source(result, tmp_path / "out.seq.nrrd")
    assert storage("out.seq.nrrd").ReadData(after)
    assert (after.GetIndexName(), after.GetIndexUnit(), after.GetNthIndexValue(1)) == ("phase", "%", "75")
    node = after.GetNthDataNode(1)
    voxels = numpy_support.vtk_to_numpy(node.GetImageData().GetPointData().GetScalars()).reshape(result.grid.shape)
    np.testing.assert_array_equal(voxels[::2, ::2, ::2], FRAMES[1])
    np.testing.assert_allclose(LPS_TO_RAS[:3, :3] @ node.GetOrigin(), VOLUME.grid.to_lps([-0.25] * 3), atol=1e-6)


def test_diffusion_gradients_point_the_same_way_in_the_patient(tmp_path):
    lines = "kinds: space space space list\nspace: RAS\nspace directions: (1,0,0) (0,1,0) (0,0,2) none\n"
    lines += "measurement frame: (0,1,0) (1,0,0) (0,0,1)\nmodality:=DWMRI\nDWMRI_gradient_0001:=1 0 0\nSecret:=name"
    source = io.open_source(written(tmp_path / "in.nrrd", lines, FRAMES.astype("<i2").tobytes(), "5 4 3 2"))
    io.write_source(source, tmp_path / "out.nrrd")
    header = nrrd.read_header(str(tmp_path / "out.nrrd"))
    assert (header["space"], header["DWMRI_gradient_0001"]) == ("left-posterior-superior", "1 0 0")
    assert (header["measurement frame"][0].tolist(), "Secret" in header) == ([0, -1, 0], False)
