from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from SuperResolutionLib.networks.inr.remainder import FieldRemainder
from SuperResolutionLib.physics.oblique import ObliqueView
from SuperResolutionLib.physics.operator import ParallelView, samples_within
from SuperResolutionLib.physics.stack import Stack
from SuperResolutionLib.physics.survey import survey
from SuperResolutionLib.reconstruction import tiles
from SuperResolutionLib.reconstruction.solver import Evidence, Fit, Schedule
from SuperResolutionLib.runtime.progress import silent
from SuperResolutionLib.volume.grid import Grid
from SuperResolutionLib.volume.intensity import IntensityScale

CPU = torch.device("cpu")


def stack_of(volume, target):
    scan = survey(volume, "gaussian", None, IntensityScale(0, 1, 0, 1))
    return Stack.of(replace(scan, voxels=volume.voxels), target)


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
def test_an_oblique_view_predicts_the_scan_and_has_an_exact_adjoint(scanner, turn, spacing):
    view = ObliqueView(stack_of(scanner.scan("a", turn, spacing=spacing), scanner.grid), scanner.grid, CPU)
    anatomy, used = torch.from_numpy(scanner.anatomy), view.trust > 0.99
    assert used.sum() * view.voxels_a_sample > 0.6 * anatomy.numel()
    aliased = spacing[1] > 1  # coarse pixels cannot be interpolated exactly
    assert view.misfit(anatomy)[used].std() < (0.06 if aliased else 0.03) * anatomy.std()

    generator = torch.Generator().manual_seed(0)
    volume, samples = (torch.randn(like.shape, generator=generator) for like in (anatomy, view.samples))
    assert abs((view.observe(volume) * samples).sum() - (volume * view.transpose(samples)).sum()) < 0.01


def test_a_turned_and_mirrored_stack_becomes_parallel(scanner):
    volume = scanner.scan("a", (90, 0, 0))
    mirror = np.diag([1.0, 1, -1, 1])
    mirror[2, 3] = 47
    volume = replace(
        volume, voxels=volume.voxels[..., ::-1], grid=Grid(volume.grid.shape, volume.grid.index_to_lps @ mirror)
    )
    stack = stack_of(volume, scanner.grid)
    view = ParallelView(stack, samples_within(stack.grid, scanner.grid), scanner.grid, CPU)
    assert stack.thick_axis == 1
    assert view.misfit(torch.from_numpy(scanner.anatomy))[:, 1:-1].abs().max() < 1e-3 * np.ptp(scanner.anatomy)


@pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_a_fit_leaves_no_tensor_on_another_device(scanner, device):
    device, tile = torch.device(device), scanner.grid
    first, oblique = (stack_of(scanner.scan("a", turn), tile) for turn in ((0, 0, 0), (60, 20, 10)))
    views = [ParallelView(first, samples_within(first.grid, tile), tile, device), ObliqueView(oblique, tile, device)]
    start = sum(view.spread(view.samples) for view in views) / 2
    fit = Fit(start, [Evidence(view, 0.1) for view in views], FieldRemainder(start), Schedule(1, 1.0))
    fit.step(0)
    assert fit.volume().device.type == device.type and fit.volume().shape == tile.shape


@given(st.tuples(*[st.integers(1, 90)] * 3), st.tuples(*[st.floats(1, 40)] * 3))
def test_tiles_that_agree_blend_to_the_whole(shape, context):
    whole = np.random.default_rng(0).random(shape, np.float32)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiles, "TILE_VOXELS", 20_000)
        assert np.allclose(tiles.fit_in_tiles(shape, np.array(context), lambda box, _: whole[box], silent), whole)


def test_the_tiles_of_a_large_ct_are_bounded():
    class Enough(Exception):
        pass

    def fit(box, _):
        assert 0.3 * tiles.TILE_VOXELS < np.prod([side.stop - side.start for side in box]) <= tiles.TILE_VOXELS
        raise Enough

    with pytest.raises(Enough):
        tiles.fit_in_tiles((600, 512, 512), np.array([25.0, 2.5, 2.5]), fit, silent)
