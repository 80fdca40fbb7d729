"""Merging patients who move."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from scipy import ndimage

from SuperResolutionLib import io, pipeline
from SuperResolutionLib.calibration import alignment
from SuperResolutionLib.calibration.calibrate import calibrate
from SuperResolutionLib.calibration.crossings import partners
from SuperResolutionLib.calibration.description import describe
from SuperResolutionLib.calibration.slices import motion
from SuperResolutionLib.cli.main import main
from SuperResolutionLib.evaluation.phantom import make_phantom
from SuperResolutionLib.inputs import Inputs
from SuperResolutionLib.physics.acquisition import Acquisition
from SuperResolutionLib.physics.scattered import ScatteredOperator
from SuperResolutionLib.plan import plan_for
from SuperResolutionLib.request import Request
from SuperResolutionLib.runtime.progress import silent
from SuperResolutionLib.volume import lattice
from SuperResolutionLib.volume.grid import Grid
from SuperResolutionLib.volume.header import Header
from SuperResolutionLib.volume.volume import Volume

TURNS = {"axial": (0, 0, 0), "coronal": (90, 0, 0), "sagittal": (0, 90, 0)}
INNER = np.s_[6:-6, 6:-6, 6:-6]


def merged(volumes):
    return pipeline.enlarge(volumes, Request(spacing=1, device="cpu"))


def displaced(volumes):
    plan = plan_for(Inputs.of(*volumes), Request())
    return any(scan.displacement for scan in calibrate(volumes, plan, (), silent).scans)


@pytest.fixture(scope="module")
def restless(scanner):
    """Even slices, then odd ones, of a head that drifts by about 1.5 degrees and 1 mm along each axis."""
    rng, volumes = np.random.default_rng(0), []
    for name, turn in TURNS.items():
        path, poses = ndimage.gaussian_filter1d(rng.normal(size=(12, 6)), 1.5, axis=0), np.empty((12, 6))
        poses[np.r_[0:12:2, 1:12:2]] = (path - path.mean(0)) / path.std(0)
        scans = [scanner.scan(name, turn, motion=scanner.rigid(1.5 * pose[:3], pose[3:])) for pose in poses]
        volumes.append(replace(scans[0], voxels=np.stack([scan.voxels[k] for k, scan in enumerate(scans)])))
    return volumes


@pytest.fixture(scope="module")
def bent(scanner, make_scanner):
    """The further series see the head deformed by up to 2 mm."""
    k, j, i = np.indices(scanner.grid.shape)
    volumes = [scanner.scan("axial")]
    for sign, name in ((1, "coronal"), (-1, "sagittal")):
        places = [k + sign * 1.5 * np.sin(j / 12), j + np.cos(i / 10), i + sign * np.sin(k / 11 + 1)]
        volumes.append(
            make_scanner(ndimage.map_coordinates(scanner.anatomy, places, mode="reflect")).scan(name, TURNS[name])
        )
    return volumes


def test_slices_that_moved_are_put_back(scanner, restless, monkeypatch):
    result, still = merged(restless), scanner.scan("still")
    assert scanner.gain(result.volume, still, INNER) > 4
    assert [scan.slice_translation_mm for scan in result.scans] == pytest.approx([3**0.5] * 3, rel=0.25)
    assert [scan.slice_rotation_degrees for scan in result.scans] == pytest.approx([1.5 * 3**0.5] * 3, rel=0.4)
    monkeypatch.setattr(lattice, "MOST_VOXELS", 50_000)
    assert scanner.gain(merged(restless).volume, still, INNER) > 4
    monkeypatch.setattr(alignment, "_STILL_MISMATCH", np.inf)
    assert scanner.gain(merged(restless).volume, still, INNER) < 0


def test_deformed_series_are_bent_onto_the_first_which_stays(scanner, bent, monkeypatch):
    result = merged(bent)
    assert result.scans[0].deformation_mm == result.scans[0].slice_translation_mm == 0
    assert all(0.3 < scan.deformation_mm < 2 for scan in result.scans[1:])
    monkeypatch.setattr(alignment, "_STILL_MISMATCH", np.inf)
    assert scanner.gain(result.volume, bent[0], INNER) > scanner.gain(merged(bent).volume, bent[0], INNER) + 2


def test_a_still_patient_in_noise_is_left_still(scanner):
    rng = np.random.default_rng(0)
    volumes = [replace(v, voxels=v.voxels + rng.normal(0, 25, v.grid.shape)) for v in scanner.orthogonal()]
    for scan in merged(volumes).scans:
        assert scan.deformation_mm == scan.slice_translation_mm == 0 and scan.residual_over_noise < 1.3


@pytest.mark.parametrize("kind", ["restless", "bent"])
def test_the_operator_of_a_displaced_scan_predicts_it_and_has_an_exact_adjoint(scanner, kind, request):
    volumes = request.getfixturevalue(kind)
    scans = calibrate(volumes, plan_for(Inputs.of(*volumes), Request(spacing=1)), (), silent).scans
    operator = ScatteredOperator(scans[1], scanner.grid, torch.device("cpu"))
    anatomy = torch.from_numpy(scans[0].intensity.normalise(scanner.anatomy))
    assert operator.residual(anatomy)[operator.weights > 0.9].std() < 0.1 * anatomy.std()
    samples = torch.randn(operator.samples.shape, generator=torch.Generator().manual_seed(0))
    assert abs((operator.forward(anatomy) * samples).sum() - (anatomy * operator.adjoint(samples)).sum()) < 0.01


def test_a_displaced_scan_with_no_sample_in_a_tile_adds_nothing(scanner, restless):
    scan = calibrate(restless, plan_for(Inputs.of(*restless), Request(spacing=1)), (), silent).scans[1]
    tile = scanner.grid.cropped(np.s_[0:1, 0:8, 0:8]).moved(scanner.rigid(shift=(0, 0, -20)))
    operator = ScatteredOperator(scan, tile, torch.device("cpu"))
    assert not operator.weights.any() and not operator.forward(torch.ones(tile.shape)).any()
    assert not operator.interpolate(operator.samples).any()


def test_a_lesion_that_only_the_first_series_shows_is_kept(scanner, make_scanner):
    lesion = np.linalg.norm(np.indices(scanner.grid.shape).T - (22, 26, 20), axis=-1).T < 4
    volumes = scanner.orthogonal()
    result = merged([make_scanner(scanner.anatomy + 400 * lesion).scan("after contrast"), *volumes[1:]])
    assert (result.volume.voxels - scanner.anatomy)[lesion].mean() > 0.65 * 400 and not result.notes


def test_saved_poses_take_the_result_to_what_each_slice_saw(scanner, restless, tmp_path):
    far = replace(restless[1], grid=restless[1].grid.moved(scanner.rigid((4, 0, 2), (2, -3, 1))))
    volumes, folder = [restless[0], far, restless[2]], tmp_path / "out_transforms"
    paths = [str(tmp_path / f"{number}.nrrd") for number in range(3)]
    for volume, path in zip(volumes, paths, strict=True):
        io.write_volume(volume, path)
    folder.mkdir()
    for name in ("input9.tfm", "mine.tfm"):
        (folder / name).touch()
    line = ["run", *paths, "-o", str(tmp_path / "out.nrrd"), "--spacing", "1", "--transforms", "-q"]
    assert main(line) != 0 and not (tmp_path / "out.nrrd").exists()
    assert main([*line, "--overwrite"]) == 0
    assert (folder / "mine.tfm").exists() and not (folder / "input9.tfm").exists()
    result, scan = sitk.ReadImage(tmp_path / "out.nrrd"), sitk.ReadImage(paths[1])
    result = sitk.SmoothingRecursiveGaussian(result, 0.7)

    def miss(transform_of):
        seen = [sitk.Resample(result, scan, transform_of(k).GetInverse()) for k in range(12)]
        return np.std([(sitk.GetArrayFromImage(seen[k]) - far.voxels)[k, 8:-8, 8:-8] for k in range(2, 10)])

    by_series = miss(lambda k: sitk.ReadTransform(folder / "input2.tfm"))
    assert miss(lambda k: sitk.ReadTransform(folder / f"input2_slice{k:03}.tfm")) < 0.7 * by_series
    assert by_series < 0.7 * miss(lambda k: sitk.Transform())


def test_aliasing_is_not_taken_for_slices_that_moved(scanner, monkeypatch):
    head, volumes = make_phantom((128,) * 3, spacing=1.5), []
    for axis, thick in enumerate(np.eye(3, dtype=bool)):
        grid = Grid.axis_aligned(np.where(thick, 30, 128), np.where(thick, 4, 1.72))
        grid = grid.moved(scanner.rigid(shift=head.grid.corners_lps().mean(0) - grid.corners_lps().mean(0)))
        fine = grid.with_spacing(np.where(thick, 1, 1.72))
        seen = fine.moved(scanner.rigid((axis, -axis, 2 * axis), (1, -axis, 0))).index_map_to(head.grid)
        anatomy = ndimage.affine_transform(head.voxels, seen, output_shape=fine.shape, order=1)
        volumes.append(Volume(Acquisition.named(grid, "gaussian").forward(anatomy, fine), grid))
    monkeypatch.setattr(alignment, "_STILL_MISMATCH", 0)
    assert not displaced(volumes)


def test_the_slices_of_a_clean_round_head_are_not_turned_even_if_searched(scanner, monkeypatch):
    monkeypatch.setattr(alignment, "_STILL_MISMATCH", 0)
    assert not displaced(scanner.orthogonal())
    monkeypatch.setattr(motion, "_MODEL_ERROR", 0)
    monkeypatch.setattr(motion, "_LEAST_MOTION", 0)
    assert displaced(scanner.orthogonal())


def test_with_the_correction_off_no_slice_is_moved(restless):
    result = pipeline.enlarge(restless, Request(spacing=2, slice_correction=False))
    assert not any(scan.slice_translation_mm or scan.slice_gain for scan in result.scans)
    assert not any(len(poses.slices) for poses in result.poses)


def test_the_gains_of_moving_slices_are_found_in_mri_and_never_in_ct(scanner, restless):
    gains = np.exp(np.random.default_rng(1).normal(0, 0.04, (3, 12, 1, 1))).astype("f4")
    volumes = [replace(volume, voxels=volume.voxels * own) for volume, own in zip(restless, gains, strict=True)]
    as_mri, as_ct = (merged([replace(v, header=Header(modality=kind)) for v in volumes]) for kind in ("MR", "CT"))
    assert [scan.slice_gain for scan in as_mri.scans] == pytest.approx(np.log(gains).std(axis=(1, 2, 3)), abs=0.015)
    assert not any(scan.slice_gain for scan in as_ct.scans) and "moved onto each other" in as_mri.notes[-1]
    still = scanner.scan("still")
    assert scanner.gain(as_mri.volume, still, INNER) > scanner.gain(as_ct.volume, still, INNER) + 0.3


@pytest.mark.parametrize("count", [3, 6, 12, 24])
def test_pairs_grow_no_faster_than_the_series_and_each_meets_both_other_directions(scanner, count):
    scans = [describe(volume)[0] for volume in scanner.orthogonal()] * (count // 3)
    pairs = partners(scans)
    assert pairs[: count - 1] == [(0, number) for number in range(1, count)] and len(pairs) <= 2.5 * count
    for number in range(count):
        assert len({other % 3 for pair in pairs if number in pair for other in pair}) == 3
