from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from SuperResolutionLib.calibration.description import describe
from SuperResolutionLib.physics import oblique
from SuperResolutionLib.physics.displacement import Displacement
from SuperResolutionLib.physics.oblique import ObliqueOperator
from SuperResolutionLib.physics.profile import Profile
from SuperResolutionLib.physics.separable import SeparableOperator
from SuperResolutionLib.physics.tilted import TiltedOperator
from SuperResolutionLib.reconstruction.methods import choose_method
from SuperResolutionLib.reconstruction.terms import operator_for
from SuperResolutionLib.request import Request
from SuperResolutionLib.runtime.progress import silent
from SuperResolutionLib.volume import lattice
from SuperResolutionLib.volume.grid import Grid, box_shape, whole_box
from SuperResolutionLib.volume.tiling import Tiling

CPU = torch.device("cpu")


def scan_of(volume, target):
    """In the volume's own units."""
    scan = replace(describe(volume, "gaussian")[0], voxels=volume.acquired)
    return scan.rotated_to(target).no_finer_than(target)


def assert_exact_adjoint(operator, shape):
    generator = torch.Generator().manual_seed(0)
    volume, samples = (torch.randn(tuple(size), generator=generator) for size in (shape, operator.samples.shape))
    assert abs((operator.forward(volume) * samples).sum() - (volume * operator.adjoint(samples)).sum()) < 0.01


@pytest.mark.parametrize(
    ("turn", "spacing"),
    [
        ((2, -3, 1), (4, 1, 1)),
        ((45, 0, 0), (4, 1, 1)),
        ((0, 0, 30), (4, 1, 1)),
        ((40, -100, 25), (5, 0.6, 0.6)),
        ((170, 20, 60), (3, 1.6, 1.6)),
    ],
)
def test_an_oblique_operator_predicts_the_scan_and_has_an_exact_adjoint(scanner, turn, spacing):
    operator = ObliqueOperator(scan_of(scanner.scan("a", turn, spacing=spacing), scanner.grid), scanner.grid, CPU)
    anatomy, used = torch.from_numpy(scanner.anatomy), operator.weights > 0.5
    assert used.sum() * operator.voxels_per_sample > 0.6 * anatomy.numel()
    aliased = spacing[1] > 1  # coarse pixels cannot be interpolated exactly
    assert operator.residual(anatomy)[used].std() < (0.06 if aliased else 0.03) * anatomy.std()
    assert_exact_adjoint(operator, anatomy.shape)


@pytest.mark.parametrize("profile", ["gaussian", "box"])
@pytest.mark.parametrize("turn", [(2, -3, 1), (93, 2, -1), (-2, 88, 3), (12, 0, 0)])
def test_very_thick_oblique_slices_lose_little_on_fewer_planes(scanner, turn, profile, monkeypatch):
    scan = scan_of(scanner.scan("a", turn, spacing=(8, 1, 1)), scanner.grid).with_slice_profile(Profile.named(profile))
    reduced, anatomy = ObliqueOperator(scan, scanner.grid, CPU), torch.from_numpy(scanner.anatomy)
    monkeypatch.setattr(oblique, "_LEAST_PITCH", np.inf)
    full = ObliqueOperator(scan, scanner.grid, CPU)
    assert 0 < (reduced.forward(anatomy) - full.forward(anatomy))[full.weights > 0.5].std() < 0.015 * anatomy.std()
    difference = reduced.interpolate(full.samples) - full.interpolate(full.samples)
    assert difference[8:-8, 8:-8, 8:-8].std() < 0.02 * anatomy.std()
    assert_exact_adjoint(reduced, anatomy.shape)


@pytest.mark.parametrize("profile", ["gaussian", "box"])
@pytest.mark.parametrize(("turn", "thickness"), [((0, 0, 0), 4), ((90, 0, 0), 8), ((4, 88, 0), 4), ((35, 0, 10), 4)])
def test_the_operator_of_moving_slices_predicts_them_at_any_tilt(scanner, turn, thickness, profile):
    options, pose = {"spacing": (thickness, 1, 1), "profile": profile}, np.array([3, -2, 2, 0.3, -1.4, 0.6])
    volume = scanner.scan("a", turn, motion=scanner.rigid(pose[:3], pose[3:]), **options)
    scan = scan_of(volume, scanner.grid).with_slice_profile(Profile.named(profile))
    poses = np.tile([*np.radians(pose[:3]), *pose[3:]], (scan.grid.shape[scan.slice_axis], 1))
    to_slice, nodes = np.linalg.inv(scan.grid.index_to_lps)[scan.slice_axis], scanner.grid.with_spacing(24)
    moved = Displacement(to_slice, scanner.centre, poses, nodes, np.zeros((*nodes.shape, 3)), 42)
    operator = operator_for(replace(scan, displacement=moved), scanner.grid, CPU)
    anatomy, used = torch.from_numpy(scanner.anatomy), operator.weights > 0.5
    assert used.sum() * operator.voxels_per_sample > 0.4 * anatomy.numel()
    assert operator.residual(anatomy)[used].std() < 0.035 * anatomy.std()
    assert_exact_adjoint(operator, anatomy.shape)


def test_a_rotated_and_mirrored_scan_becomes_parallel(scanner):
    volume = scanner.scan("a", (90, 0, 0))
    mirror = np.diag([1.0, 1, -1, 1])
    mirror[2, 3] = 47
    volume = replace(
        volume, voxels=volume.voxels[..., ::-1], grid=Grid(volume.grid.shape, volume.grid.index_to_lps @ mirror)
    )
    scan = scan_of(volume, scanner.grid)
    residual = SeparableOperator(scan, scanner.grid, CPU).residual(torch.from_numpy(scanner.anatomy))
    assert scan.slice_axis == 1
    assert residual[:, 1:-1].abs().max() < 1e-3 * np.ptp(scanner.anatomy)


@pytest.mark.parametrize(
    ("tilt", "turn", "kind"),
    [
        (0, (0, 0, 0), SeparableOperator),
        (0, (180, 0, 0), SeparableOperator),
        (20, (0, 0, 0), TiltedOperator),
        (0, (70, 10, 0), ObliqueOperator),
        (20, (70, 10, 0), ObliqueOperator),
    ],
)
def test_slices_are_taken_where_they_lie_each_as_thick_as_it_is_along_its_normal(scanner, tilt, turn, kind):
    volume = scanner.uneven_scan(tilt, turn)
    tile = volume.grid.with_spacing(1) if kind is TiltedOperator else scanner.grid
    operator = operator_for(scan_of(volume, tile), tile, CPU)
    anatomy = torch.from_numpy(scanner.sample(tile))
    residual = operator.residual(anatomy) * operator.within(np.s_[6:40, 6:42, 6:42]) * operator.weights
    assert type(operator) is kind
    assert residual.square().mean().sqrt() < 0.012 * anatomy.std()
    assert_exact_adjoint(operator, anatomy.shape)


@pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("name", ["edge", "inr", "mtvnet"])
def test_a_tile_leaves_no_tensor_on_another_device_and_never_waits_for_it(scanner, device, name):
    """Reading any value of a tensor on the meta device raises."""
    scans = [scan_of(scanner.scan("a", turn), scanner.grid) for turn in ((0, 0, 0), (60, 20, 10))]
    method = choose_method(Request(name), [scan.grid for scan in scans])
    with torch.no_grad():
        volume, _ = method.solver(scans, (), scanner.grid, torch.device(device)).solve(
            whole_box(scanner.grid.shape), silent
        )
    assert volume.device.type == device and volume.shape == scanner.grid.shape


@given(
    st.tuples(*[st.integers(1, 90)] * 3),
    st.tuples(*[st.integers(1, 12)] * 3),
    st.sampled_from([1, 2, 8]),
    st.sets(st.integers(0, 2)),
    st.booleans(),
)
def test_tiles_that_agree_blend_to_the_whole(shape, context, cell, reverse, in_blocks):
    whole = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lattice, "BLOCK_EDGE", 64)
        lattices = lattice.cut_into_tiles(shape, np.array(context), cell, 20_000, reverse, in_blocks)
    tiling, box = Tiling(lattices), whole_box(shape)
    slabs = tiling.slabs(((index, whole[tiling.span(index)]) for index in tiling.over(box)), box)
    assert torch.allclose(torch.cat([slab for _, slab in slabs]), whole)


def test_the_tiles_of_a_large_ct_are_bounded_and_stay_within_their_block():
    tiling = Tiling(lattice.cut_into_tiles((600, 512, 512), np.array([15, 4, 4]), 8, 10**6, (1, 2), in_blocks=True))
    spans = list(map(tiling.span, tiling.over(whole_box((600, 512, 512)))))
    assert 0.3 * 10**6 < max(np.prod(box_shape(span)) for span in spans) <= 10**6
    assert all(side.start // 384 == (side.stop - 1) // 384 for span in spans for side in span)
