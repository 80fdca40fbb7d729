from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from SuperResolutionLib.networks.mtvnet import cubes
from SuperResolutionLib.networks.mtvnet.engine import Engine, Savings
from SuperResolutionLib.networks.mtvnet.network import central_cube
from SuperResolutionLib.networks.mtvnet.runner import run_tiles
from SuperResolutionLib.networks.weights import WeightsInfo
from SuperResolutionLib.runtime.progress import silent
from SuperResolutionLib.volume.grid import as_box, whole_box
from SuperResolutionLib.volume.lattice import core_starts

CPU = torch.device("cpu")


def assembled(pieces, shape):
    """NaN where no piece lies, and no voxel may be given twice."""
    result = np.full(shape, np.nan, np.float32)
    for box, piece in pieces:
        assert np.isnan(result[box]).all()
        result[box] = piece.reshape(result[box].shape)
    return result


def enlarged(engine, scale):
    shape = np.multiply(engine.source.shape, scale)
    with torch.inference_mode():
        return assembled(engine.pieces(whole_box(shape), silent), shape)


def test_the_lattice_is_the_papers():
    assert core_starts(88, 32, 8) == [0, 24, 48, 56]
    assert core_starts(88, 32, 4) == [0, 28, 56]
    assert (len(core_starts(256, 32, 8)), core_starts(32, 32, 8), core_starts(20, 32, 8)) == (11, [0], [-6])


@given(st.tuples(*[st.integers(1, 22)] * 3), st.sampled_from([0, 2, 4]), st.integers(1, 3), st.booleans(), st.data())
def test_blending_has_no_seams_and_no_dark_borders(shape, overlap, scale, mirror, data):
    volume = np.random.default_rng(0).random(shape, np.float32) + 1
    expected = np.kron(volume, np.ones([scale] * 3))
    starts = [data.draw(st.integers(0, size - 1)) for size in expected.shape]
    box = as_box(starts, [data.draw(st.integers(a + 1, b)) for a, b in zip(starts, expected.shape, strict=True)])

    def repeat(batch):
        return torch.nn.functional.interpolate(central_cube(batch, 8), scale_factor=scale)

    tiler = cubes.Cubes(shape, 14, 8, overlap, scale, mirror)
    result = assembled(
        tiler.tiling.slabs(run_tiles(tiler.tiles(volume, box, CPU), repeat, 3, None), box), expected.shape
    )
    np.testing.assert_allclose(result[box], expected[box], rtol=1e-5)
    assert np.isfinite(result).sum() == result[box].size


@pytest.mark.parametrize("mirror", [True, False])
def test_context_beyond_the_volume_is_its_mirror_image_or_zero(noise, mirror, monkeypatch):
    monkeypatch.setattr(cubes, "_READ_VOXELS", 1)
    volume = noise(3, 19, 12)
    padded, original = np.pad(volume, 20, "symmetric" if mirror else "constant"), volume.copy()
    tiler = cubes.Cubes(volume.shape, 24, 8, 2, 1, mirror)
    tiles = list(tiler.tiles(volume, whole_box(volume.shape), CPU))
    assert len(tiles) == 6 and np.array_equal(volume, original)
    for tile in tiles:
        np.testing.assert_array_equal(tile.cube, padded[as_box(np.add(tile.start, 12), np.add(tile.start, 36))])


@pytest.mark.parametrize("batch", [1, 4])
def test_without_savings_a_volume_comes_out_as_the_paper_tiles_it(tiny, noise, batch):
    model, volume = tiny(context_sizes=(32, 16), window=4), noise(16, 27, 20)
    model.info = WeightsInfo(context="zero")
    padded, hann = torch.from_numpy(np.pad(volume, 8)), np.sin(np.pi * np.arange(1, 33) / 33) ** 2
    window, (sums, weights) = np.einsum("k,j,i->kji", hann, hann, hann), np.zeros((2, 32, 54, 40))
    for start in map(np.array, product([0], [0, 8, 11], [0, 4])):
        sums[as_box(2 * start, 2 * start + 32)] += (
            window * model(padded[as_box(start, start + 32)][None, None]).numpy()[0, 0]
        )
        weights[as_box(2 * start, 2 * start + 32)] += window
    np.testing.assert_allclose(
        enlarged(Engine(model, volume, CPU, Savings.none(), batch), 2), sums / weights, atol=1e-4
    )


def test_flat_tiles_share_one_run_of_the_network(tiny):
    model, volume, runs = tiny(), np.full((8, 8, 24), 0.3, np.float32), []
    expected = enlarged(Engine(model, volume, CPU, Savings.none()), 2)
    engine = Engine(model, volume, CPU, Savings(False, False, skip_flat=True))
    engine.network.register_forward_hook(lambda *_: runs.append(1))
    np.testing.assert_allclose(enlarged(engine, 2), expected, atol=1e-5)
    assert len(runs) == 1

    volume[3, 5, 1] = 0.301  # in one core, between the voxels that are sampled first
    assert np.abs(enlarged(engine, 2) - expected).max() > 1e-4 and len(runs) == 2
