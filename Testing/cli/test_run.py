import json
import shutil
import subprocess
import sys
from dataclasses import replace

import nibabel as nib
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

import SuperResolutionLib
from SuperResolutionLib import io
from SuperResolutionLib.cli.main import COMMANDS, main
from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.evaluation.phantom import make_phantom, thick_slice_scan
from SuperResolutionLib.io.images import to_image
from SuperResolutionLib.volume.grid import Grid
from Testing.io import samples
from Testing.large.small_network import save_small_network

FINE = make_phantom((16, 20, 18))
SCAN = thick_slice_scan(FINE, 2)


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return save_small_network(tmp_path_factory.mktemp("net") / "small.safetensors")


@pytest.fixture
def superres(tmp_path, monkeypatch, weights):
    """Runs a command line in a folder that holds scan.nrrd. WEIGHTS stands for a small network."""
    monkeypatch.chdir(tmp_path)
    io.write_volume(SCAN, "scan.nrrd")
    return lambda line, *more: main([str(weights) if word == "WEIGHTS" else word for word in (*line.split(), *more)])


def test_help_and_bad_options_import_nothing_heavy():
    script = f"""if True:
        import sys
        from SuperResolutionLib.cli.main import main
        codes = [main([*command, "--help"]) for command in [[], *zip({list(COMMANDS)})]]
        codes += [main("run a -o b.nii --method magic".split()), main("run a -o b.nii --scale -1".split())]
        print(codes, "numpy" in sys.modules)
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.splitlines()[-1] == f"{[0] * (len(COMMANDS) + 1) + [2, 1]} False"
    assert len(done.stderr.splitlines()) == 2


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("missing.nii -o out.nii", "No such file"),
        ("cut.nrrd -o out.nii", "cut short"),
        ("notes.txt -o out.nii", "no known format"),
        (". -o out.nii", "--each"),
        ("scan.nrrd -o scan.nrrd --overwrite", "an input"),
        ("scan.nrrd -o cut.nrrd", "--overwrite"),
        ("scan.nrrd -o out.png", "cannot tell the format"),
        ("scan.nrrd -o notes.txt/out.nii", "cannot write"),
        ("scan.nrrd -o out.nii --scale 1000", "limits"),
        ("wide.nrrd -o new/out.nii --scale 60", "ome.zarr"),
        ("wide.nrrd -o out.nii --scale 60 --adapt-minutes 1", "smaller region\n"),
        ("scan.nrrd -o out.nii --scale 2 --spacing 1", "not both"),
        ("scan.nrrd -o out.nii --spacing 1,2", "three"),
        ("scan.nrrd -o out.nii --thickness 2 --thickness 3", "one each"),
        ("scan.nrrd -o out.nii --region 50:60,:,:", "none of the input's"),
        ("scan.nrrd -o out.nii --mask scan.nrrd", "several scans"),
        ("scan.nrrd scan.nrrd -o out.nii --mask scan.nrrd --mask wide.nrrd --mask scan.nrrd", "one each"),
        ("scan.nrrd -o out.nii --workers 2", ".ome.zarr"),
        ("scan.nrrd -o out.nii --weights notes.txt", "notes.txt"),
    ],
)
def test_bad_input_gives_one_line_and_changes_nothing(superres, tmp_path, capfd, line, cause):
    (tmp_path / "cut.nrrd").write_bytes((tmp_path / "scan.nrrd").read_bytes()[:-10])
    (tmp_path / "notes.txt").write_text("Bring the scans")
    io.write_volume(samples.random_volume((40, 200, 200)), "wide.nrrd")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert superres(f"run {line}") != 0
    message = capfd.readouterr().err
    assert cause in message and message.count("\n") == 1
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.fixture(params=["inr", "mtvnet"])
def enlarge(request, weights):
    """The Python call, from voxels on the scan's grid to voxels."""
    options = {"method": "inr"} if request.param == "inr" else {"weights": weights}

    def call(voxels):
        volume = replace(SCAN, voxels=voxels, grid=Grid.axis_aligned(voxels.shape, SCAN.grid.spacing))
        return sitk.GetArrayFromImage(SuperResolutionLib.super_resolve(to_image(io.Source((volume,))), **options))

    return call


def test_constant_and_three_slice_volumes(enlarge):
    np.testing.assert_array_equal(
        enlarge(np.full((3, 8, 9), 7, np.int16)), np.full((6, 8, 9), 7, np.int16), strict=True
    )
    thin = SCAN.voxels[3:6]
    assert np.abs(enlarge(thin).reshape(3, 2, 20, 18).mean(1) - thin).mean() < 0.05 * np.ptp(thin)


def test_repeats_exactly_in_any_unit_and_a_nan_does_not_spread(enlarge):
    voxels = SCAN.voxels - 100  # a scan without negative values is kept from gaining any, and there the offset counts
    result, span = enlarge(voxels), np.ptp(voxels)
    np.testing.assert_array_equal(enlarge(voxels), result)
    np.testing.assert_allclose((enlarge(voxels.astype(float) * 1e-6 - 5) + 5) * 1e6, result, atol=0.005 * span)
    holed = voxels.copy()
    holed[4, 10, 9] = np.nan
    patched = enlarge(holed)
    assert np.argwhere(np.isnan(patched)).tolist() == [[8, 10, 9], [9, 10, 9]]
    assert np.abs(patched - result)[..., :5].max() < 0.02 * span


def test_padding_does_not_reach_the_anatomy(enlarge):
    air = SCAN.voxels - 1000
    outside = np.hypot(*(np.indices((20, 18)) - np.array([9.5, 8.5])[:, None, None])) > 11
    padded = enlarge(np.where(outside, -3024, air))
    assert (padded[:, outside] == -3024).all()
    assert np.abs(padded - enlarge(air))[:, ~outside].max() < 0.02 * np.ptp(air)


def test_the_python_call_gives_what_the_command_writes(superres, weights):
    assert (
        superres("run scan.nrrd -o out.mha --exact --spacing 0.5,1,0.8 --profile box --thickness 1.6 --weights WEIGHTS")
        == 0
    )
    options = {"spacing": (0.5, 1, 0.8), "profile": "box", "thickness": 1.6, "exact": True, "weights": weights}
    image, written = SuperResolutionLib.super_resolve(sitk.ReadImage("scan.nrrd"), **options), sitk.ReadImage("out.mha")
    assert image.GetSize() == (36, 20, 20)
    assert (*image.GetOrigin(), *image.GetSpacing()) == pytest.approx((*written.GetOrigin(), *written.GetSpacing()))
    np.testing.assert_array_equal(sitk.GetArrayFromImage(image), sitk.GetArrayFromImage(written))


@pytest.mark.parametrize("image", [sitk.Image(4, 4, sitk.sitkInt16), sitk.Image([4] * 3, sitk.sitkVectorUInt8), []])
def test_the_python_call_refuses_what_is_no_volume(image):
    with pytest.raises(SuperResolutionError):
        SuperResolutionLib.super_resolve(image)


def test_4d_frames_share_one_scale(superres):
    nib.Nifti2Image(np.stack([SCAN.voxels, 0 * SCAN.voxels, 3 * SCAN.voxels]).T, np.diag([1, 1, 2, 1])).to_filename(
        "t.nii"
    )
    assert superres("run t.nii -o out.nii.gz --weights WEIGHTS") == 0
    frames = nib.load("out.nii.gz").get_fdata().T
    assert frames.shape == (3, *FINE.grid.shape)
    np.testing.assert_allclose(frames.mean((1, 2, 3)) / SCAN.voxels.mean(), [1, 0, 3], atol=0.05)


def test_a_region_by_voxels_or_by_a_slicer_roi(superres, tmp_path):
    roi = {"type": "ROI", "coordinateSystem": "LPS", "center": [6.5, 9.5, 7.5], "size": [20, 6, 8]}
    roi["orientation"] = [0, -1, 0, 1, 0, 0, 0, 0, 1]
    (tmp_path / "R.mrk.json").write_text(json.dumps({"markups": [roi]}), encoding="utf-8-sig")
    for name, region in (("a.nrrd", "4:10,:,2:6"), ("b.nrrd", "R.mrk.json")):
        assert superres(f"run scan.nrrd -o {name} --weights WEIGHTS --region {region}") == 0
        grid = io.read_volume(name).grid
        assert grid.size_ijk == (6, 20, 8)
        np.testing.assert_allclose(grid.to_lps([0, 0, 0]), [4, 0, 4], atol=1e-6)


@pytest.mark.parametrize("output", ["out/", "out.nrrd", "out.nii.gz --straighten"])
def test_a_tilted_uneven_sphere_comes_out_round(superres, tmp_path, capfd, output):
    samples.tilted_sphere_series(tmp_path / "ct")
    assert superres(f"run ct --weights WEIGHTS -o {output}") == 0
    samples.assert_round_and_in_place(io.read_volume(output.split()[0]))
    printed = "".join(capfd.readouterr())
    assert "gantry tilt" in printed and not any(value[:6] in printed for value in samples.IDENTIFIERS.values())
    if output == "out/":
        assert pydicom.dcmread(next((tmp_path / "out").iterdir())).PatientID == samples.IDENTIFIERS["PatientID"]


def test_series_of_one_folder_are_merged_but_not_those_of_two_patients(superres, tmp_path, capsys):
    coronal = thick_slice_scan(FINE, 2, axis=1).voxels.astype(np.int16).transpose(1, 0, 2)
    planes = [
        samples.dicom_slice(p.copy(), (0, 2 * j + 0.5, 0), (1, 0, 0, 0, 0, 1), series=2) for j, p in enumerate(coronal)
    ]
    axial = [samples.dicom_slice(p, (0, 0, 2 * k + 0.5)) for k, p in enumerate(SCAN.voxels.astype(np.int16))]
    samples.save_series(samples.save_series(tmp_path / "exam", axial), planes, "COR")
    io.write_volume(replace(FINE, voxels=np.uint8(FINE.voxels > 0)), "mask.nrrd")
    assert superres("run exam --series 1 --series 2 --mask mask.nrrd -o out.nrrd") == 0
    assert "translation (mm)" in capsys.readouterr().out
    error = np.abs(io.read_volume("out.nrrd").voxels - FINE.voxels).mean()
    assert error < np.abs(SCAN.voxels.repeat(2, 0) - FINE.voxels).mean()

    samples.axial_series(tmp_path / "other", SCAN.voxels.astype(np.int16), PatientID="another")
    assert superres("run exam other --series 1 -o mixed.nrrd") == 1
    assert "different patients" in capsys.readouterr().err


def test_a_cohort_goes_on_skips_and_tells_the_truth(superres, tmp_path, capsys, monkeypatch, weights):
    from SuperResolutionLib.networks import loading

    for name in ("s1/t1.nii.gz", "s2/t1.nii.gz", "s2/t1.mha"):
        io.write_volume(SCAN, f"study/{name}")
    samples.tilted_sphere_series(tmp_path / "study/s3/ct")
    (tmp_path / "study/s0.nii").write_text("no scan")
    loads, load_model = [], loading.load_model
    monkeypatch.setattr(loading, "load_model", lambda *given: loads.append(1) or load_model(*given))
    line = f"run --each study -o study/sharp --weights {shutil.copy(weights, 'own.safetensors')}"

    def summary(*more):
        return superres(line, *more), capsys.readouterr().out.splitlines()[-1]

    assert summary() == (1, "1 failed, 4 done")
    assert len(loads) == 1
    written = [path.relative_to("study/sharp").as_posix() for path in io.find_volumes("study/sharp")]
    assert written == ["s1/t1.nii.gz", "s2/t1.mha.nii.gz", "s2/t1.nii.gz.nii.gz", "s3/ct.nii.gz"]
    (tmp_path / "study/s0.nii").unlink()
    (tmp_path / "study/sharp/s1/t1.nii.gz").unlink()
    assert summary() == (0, "1 done, 3 skipped")
    assert summary("--profile", "box") == (1, "4 failed")


def test_every_real_file_runs(superres, shared):
    files = sorted((shared / "volumes/formats").iterdir())
    for number, path in enumerate(files):
        spacing = ["--input-spacing", "0.02"] if path.suffix == ".tif" else []
        assert superres(f"run -o {number}.nrrd --weights WEIGHTS --region 4:12,4:12,1:3", str(path), *spacing) == 0, (
            path
        )
        source, result = io.open_source(path, input_spacing=0.02 if spacing else None), io.open_source(f"{number}.nrrd")
        assert (result.dtype, len(result.frames)) == (source.dtype, len(source.frames))
        centre = source.grid.to_index(result.grid.corners_lps().mean(0))
        np.testing.assert_allclose(centre, [1.5, 7.5, 7.5], atol=0.3)
    assert len(files) >= 19


def test_demo_beats_interpolation_and_draws_it(superres, tmp_path, capsys):
    import re

    from PIL import Image

    assert superres("demo") == 0
    ours, spline = map(float, re.findall(r"([\d.]+) dB", capsys.readouterr().out))
    assert ours > spline
    assert io.read_volume("superres-demo/phantom-result.nii.gz").grid.spacing == pytest.approx(1)
    with Image.open(tmp_path / "superres-demo/phantom-before-after.png") as picture:
        assert np.asarray(picture.convert("L")).std() > 30
