from dataclasses import replace

import numpy as np
import pytest

from SuperResolutionLib import pipeline
from SuperResolutionLib.calibration.calibrate import calibrate
from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.inputs import Inputs
from SuperResolutionLib.io import read_volume
from SuperResolutionLib.plan import plan_for
from SuperResolutionLib.request import Request
from SuperResolutionLib.runtime.progress import silent
from SuperResolutionLib.volume import lattice
from SuperResolutionLib.volume.header import Header
from SuperResolutionLib.volume.volume import Volume


def fuse(volumes, masks=(), progress=silent, **options):
    return pipeline.enlarge(volumes, Request(**{"spacing": 1.0, "device": "cpu", **options}), progress, masks=masks)


@pytest.fixture(scope="module")
def stacks(scanner):
    return scanner.orthogonal()


@pytest.fixture(scope="module")
def clean_gain(scanner, stacks):
    return scanner.gain(fuse(stacks).volume, stacks[0])


def test_orthogonal_stacks_gain_far_more_than_one(clean_gain):
    assert clean_gain > 10


def test_motion_gain_offset_and_shading_are_undone_and_reported(scanner, stacks):
    moved = scanner.scan("moved", (90, 0, 0), motion=scanner.rigid((6, -3, 2), (3, -4, 0)))
    k, j, i = np.indices(stacks[2].grid.shape)
    shading = 1 + 0.3 * np.sin(j / 30 + i / 40) + 0.01 * k
    volumes = [
        stacks[0],
        replace(moved, voxels=moved.voxels * 40 + 300),
        replace(stacks[2], voxels=stacks[2].voxels * shading),
    ]
    seen = []
    result = fuse(volumes, progress=lambda share, stage: seen.append(share))
    assert result.method == "edge" and not result.notes and seen == sorted(seen)
    assert scanner.gain(result.volume, stacks[0]) > 9
    assert [report.name for report in result.scans] == ["axial", "moved", "sagittal"]
    assert [report.rotation_degrees for report in result.scans] == pytest.approx([0, 7, 0], abs=0.1)
    assert [report.translation_mm for report in result.scans] == pytest.approx([0, 5, 0], abs=0.1)
    assert all(0 < report.residual < 0.02 for report in result.scans)
    assert np.array_equal(fuse(volumes).volume.voxels, result.volume.voxels)


def test_strongly_oblique_stacks_that_overlap_in_part(shared, make_scanner):
    head = make_scanner(read_volume(shared / "volumes/train/mr_t1_uih.nii.gz").voxels[80:176, 25:121, 10:106])
    volumes = [
        head.scan("axial", extent=56),
        head.scan("b", (55, 10, 20), (9, 0, 0), extent=56, motion=head.rigid((2, 1, -2), (1, 2, -1))),
        head.scan("c", (-20, -60, 10), (0, -9, 4), spacing=(4.5, 0.8, 0.8), extent=60, motion=head.rigid((-3, 1, 0))),
    ]
    assert head.gain(fuse(volumes).volume, volumes[0]) > 3


def test_no_seam_where_a_stack_ends(scanner, stacks):
    half = scanner.scan("half", (90, 0, 0), (24, 0, 0))
    merged, alone = fuse([stacks[0], half]).volume, fuse(stacks[:1], method="edge", profile="gaussian").volume
    errors = [np.square(volume.voxels - scanner.anatomy).mean(axis=(0, 1))[6:-6] for volume in (merged, alone)]
    assert (errors[0] < 1.15 * errors[1]).all() and (errors[0] < 0.5 * errors[1])[-10:].all()


def test_six_stacks_with_fifteen_to_one_slices_gaps_and_other_pixels(scanner):
    turns = [(0, 0, 0), (90, 0, 0), (0, 90, 0), (45, 0, 0), (0, 45, 0), (60, 60, 0)]
    spacings = [(15, 1, 1), (8, 0.5, 0.5), (6, 1.5, 1.5), (15, 1, 1), (5, 1, 1), (7, 0.7, 1)]
    thickness = [15, 6, 7, 15, 4, 7]
    volumes = [
        scanner.scan(f"stack {n}", turn, spacing=spacing, extent=45, thickness=mm)
        for n, (turn, spacing, mm) in enumerate(zip(turns, spacings, thickness, strict=True))
    ]
    assert scanner.gain(fuse(volumes).volume, volumes[0]) > 6


def test_unknown_profiles_are_measured(scanner):
    volumes = [
        scanner.scan("a", profile="box", thickness=3),
        scanner.scan("b", (90, 0, 0), thickness=5),
        scanner.scan("c", (0, 90, 0), spacing=(6, 1, 1), profile="box"),
    ]
    plan = plan_for(Inputs.of(*volumes), Request(spacing=1))
    found = [scan.slice_profile for scan in calibrate(volumes, plan, (), silent).scans]
    assert [(profile.gaussian, profile.box) for profile in found] == [(0, 1), (1, 0), (0, 1)]
    assert [profile.relative_thickness for profile in found] == pytest.approx([0.75, 1.25, 1], abs=0.06)


@pytest.mark.parametrize("index", [0, 1])
@pytest.mark.parametrize("gain", [0.3, 0])
def test_a_corrupt_slice_is_outweighed(scanner, stacks, index, gain):
    voxels = stacks[index].voxels.copy()
    voxels[5] = gain * np.roll(voxels[5], 6, 0)
    result = fuse([replace(stack, voxels=voxels) if n == index else stack for n, stack in enumerate(stacks)])
    assert scanner.gain(result.volume, stacks[0]) > 7
    assert result.notes == [f"1 slice(s) of {stacks[index].name} contradict the other inputs and were left out."]


@pytest.mark.parametrize("shift", [0, 2])
def test_a_duplicate_or_parallel_stack_does_no_harm(scanner, stacks, shift):
    alone = scanner.gain(fuse(stacks[:1]).volume, stacks[0])
    assert scanner.gain(fuse([stacks[0], scanner.scan("again", shift=(0, 0, shift))]).volume, stacks[0]) > alone - 0.1


def test_a_parallel_stack_between_the_slices_adds_detail(scanner, stacks):
    volumes = [stacks[0], scanner.scan("between", shift=(0, 0, 2))]
    alone, both = (scanner.gain(fuse(volumes[:count], method="edge").volume, stacks[0]) for count in (1, 2))
    assert both > alone + 1.2


@pytest.mark.parametrize("chosen_by", ["mask", "region"])
def test_only_the_chosen_part_drives_the_alignment(scanner, stacks, chosen_by):
    moved = scanner.scan("moved", (90, 0, 0), motion=scanner.rigid(shift=(0, 0, 3)))
    voxels = np.where(np.arange(48) < 20, stacks[1].voxels, moved.voxels)  # the larger part moved
    volumes = [stacks[0], replace(moved, voxels=voxels)]
    if chosen_by == "mask":
        result = fuse(volumes, [Volume((np.indices((48, 48, 48))[2] < 18).astype("u1"), scanner.grid)])
        assert scanner.gain(result.volume, stacks[0], np.s_[..., 24:]) > -0.5  # no ghost of the part that moved
    else:
        result = fuse(volumes, region=[(0, 0, 0), (17, 47, 47)])
    assert result.scans[1].translation_mm < 0.1
    assert scanner.gain(result.volume, stacks[0], np.s_[..., :16]) > 3


def test_tiles_merge_as_the_whole_does(scanner, stacks, monkeypatch):
    volumes = [stacks[0], scanner.scan("b", (70, 10, 0), (10, 0, 0)), scanner.scan("c", (0, 90, 0), (0, 30, 0))]
    whole = scanner.gain(fuse(volumes).volume, stacks[0])
    monkeypatch.setattr(lattice, "MOST_VOXELS", 30_000)
    assert scanner.gain(fuse(volumes).volume, stacks[0]) > whole - 0.3


@pytest.mark.parametrize("spacing", [2.0, (1.0, 1.0, 6.0)])
def test_an_output_coarser_than_the_pixels(scanner, stacks, spacing):
    volume = fuse(stacks, spacing=spacing).volume
    expected = pipeline.enlarge([Volume(scanner.anatomy, scanner.grid)], Request(method="inr", spacing=spacing)).volume
    assert np.std(volume.voxels - expected.voxels) < 0.08 * scanner.anatomy.std()


def test_uneven_slices_merge(scanner, stacks):
    alone = scanner.gain(fuse(stacks[:1]).volume, stacks[0])
    assert scanner.gain(fuse([stacks[0], scanner.uneven_scan(turn=(90, 0, 0))]).volume, stacks[0]) > alone + 2


def test_a_stated_thickness_counts_at_an_output_no_finer_than_the_slices(scanner):
    volumes = scanner.orthogonal(spacing=(2, 1, 1), thickness=4)
    stated, unstated = (fuse(volumes, spacing=2, profile="gaussian", thickness=mm).volume for mm in (4, ()))
    truth = fuse([Volume(scanner.anatomy, scanner.grid)], spacing=2).volume.voxels
    assert np.std(stated.voxels - truth) < 0.7 * np.std(unstated.voxels - truth)


def test_the_difference_after_a_merge_is_the_reported_residual(scanner):
    stacks = scanner.orthogonal(profile="box", thickness=3)
    result = fuse(stacks)
    span = np.ptp(np.quantile(stacks[0].voxels, [0.001, 0.999]))
    assert np.sqrt(np.mean(result.difference.voxels**2)) / span == pytest.approx(result.scans[0].residual, rel=0.01)
    assert result.scans[0].profile_source == "estimated" and result.scans[0].residual < 0.01


def test_the_field_merges_nearly_as_well_as_plain_voxels(scanner, stacks, clean_gain):
    assert scanner.gain(fuse(stacks, method="inr").volume, stacks[0]) > clean_gain - 1.5


def test_two_patients_are_refused(stacks):
    volumes = [replace(stack, header=Header(patient=name)) for stack, name in zip(stacks, ("a", "", "b"), strict=True)]
    with pytest.raises(SuperResolutionError, match="different patients"):
        fuse(volumes)


def test_blank_stacks_give_a_blank(stacks):
    result = fuse([replace(stack, voxels=np.full(stack.grid.shape, 7, "i2")) for stack in stacks[:2]])
    assert (result.volume.voxels == 7).all()


def test_stacks_that_cannot_belong_are_refused_by_name(scanner, stacks):
    noise = np.random.default_rng(0).random(stacks[1].grid.shape)
    for stranger, reason in [
        (scanner.scan("stranger", (90, 0, 0), (0, 0, 200)), "does not overlap"),
        (scanner.scan("stranger", (90, 0, 0), (0, 0, 47)), "overlaps axial too little"),
        (replace(stacks[1], voxels=0 * noise, name="stranger"), "is blank"),
        (replace(stacks[1], voxels=noise, name="stranger"), "(could not be aligned|has another contrast)"),
    ]:
        with pytest.raises(SuperResolutionError, match=f"^stranger {reason}"):
            fuse([stacks[0], stacks[2], stranger])


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        ("mr_t2_stroke", "another contrast.*--guide"),
        ("mr_flair_stroke", "another contrast"),
        ("mr_t1_colin27", "not be aligned"),
    ],
)
def test_another_contrast_or_patient_is_refused(shared, make_scanner, other, reason):
    t1, stranger = (read_volume(shared / f"volumes/train/{name}.nii.gz") for name in ("mr_t1_stroke", other))
    volumes = [
        make_scanner(volume.voxels[::2, ::2, ::2]).scan(name, turn, spacing=(3, 1, 1), extent=66)
        for volume, name, turn in ((t1, "T1", (0, 0, 0)), (stranger, "stranger", (90, 0, 0)))
    ]
    with pytest.raises(SuperResolutionError, match=f"^stranger .*{reason}"):
        fuse(volumes)


@pytest.mark.parametrize(("value", "shift", "reason"), [(0, 0, "is empty"), (1, 500, "next to nothing")])
def test_a_useless_mask_is_refused(scanner, stacks, value, shift, reason):
    mask = Volume(np.full((48, 48, 48), value, "u1"), scanner.grid.moved(scanner.rigid(shift=(shift, 0, 0))))
    with pytest.raises(SuperResolutionError, match=reason):
        fuse(stacks, [mask])


def test_real_fetal_stacks_merge_around_the_brain(shared):
    volumes = [read_volume(shared / f"volumes/formats/fetal_t2_stack_run{run}.nii.gz") for run in (1, 3, 5)]
    result = fuse(volumes, spacing=1.5, region=volumes[0].grid.to_lps([(0, 130, 138), (21, 204, 198)]))
    assert [report.rotation_degrees for report in result.scans] == pytest.approx([0, 4.5, 22], abs=2)
    assert all(report.residual < 0.15 for report in result.scans)
    assert all(report.slice_translation_mm > 0.3 for report in result.scans)


def test_a_mask_for_each_series_finds_anatomy_that_moved_far(scanner, stacks):
    volumes = [stacks[0], replace(stacks[1], grid=stacks[1].grid.moved(scanner.rigid(shift=(25, -20, 0))))]
    ball = (np.linalg.norm(np.indices((48, 48, 48)) - 23.5, axis=0) < 18).astype("u1")
    masks = [Volume(ball, scanner.grid.moved(scanner.rigid(shift=shift))) for shift in ((0, 0, 0), (24, -21, 1))]
    assert fuse(volumes, masks).scans[1].translation_mm == pytest.approx(np.hypot(25, 20), abs=0.2)
    with pytest.raises(SuperResolutionError):
        fuse(volumes, masks[:1])


def test_what_lies_outside_a_series_own_mask_does_not_align_it(scanner, stacks):
    moved = scanner.scan("moved", (90, 0, 0), motion=scanner.rigid(shift=(0, 0, 3)))
    volumes = [
        stacks[0],
        replace(moved, voxels=np.where(abs(np.arange(48) - 23.5) < 9, stacks[1].voxels, moved.voxels)),
    ]
    reach = abs(np.indices((48, 48, 48))[2] - 23.5)
    masks = [Volume((reach < half).astype("u1"), scanner.grid) for half in (24, 8)]
    assert fuse(volumes, masks).scans[1].translation_mm < 0.1 < fuse(volumes, masks[:1]).scans[1].translation_mm


def test_nine_series_merge(scanner, stacks, clean_gain):
    further = [scanner.scan(f"{turn}", turn) for a in (30, 60) for turn in ((a, 0, 0), (0, a, 0), (a, a, 0))]
    result = fuse([*stacks, *further])
    assert len(result.scans) == 9 and scanner.gain(result.volume, stacks[0]) > clean_gain - 1
