from types import SimpleNamespace

import numpy as np
import pytest
import torch

from SuperResolutionLib import pipeline
from SuperResolutionLib.calibration.description import describe
from SuperResolutionLib.errors import SuperResolutionError, TooLargeError
from SuperResolutionLib.networks.loading import cached_model
from SuperResolutionLib.networks.mtvnet import engine
from SuperResolutionLib.networks.mtvnet.caveats import caveats
from SuperResolutionLib.networks.mtvnet.engine import Engine, Savings
from SuperResolutionLib.networks.mtvnet.enlarger import Enlarger
from SuperResolutionLib.networks.mtvnet.network import central_cube
from SuperResolutionLib.networks.weights import WeightsInfo, save_weights
from SuperResolutionLib.plan import output_grid
from SuperResolutionLib.reconstruction import device_choice as device
from SuperResolutionLib.request import Request
from SuperResolutionLib.volume.grid import Grid, as_box, whole_box
from SuperResolutionLib.volume.volume import Volume
from Testing.one_pass import COMPACT

FLOAT32 = Savings(half_precision=False)


class Watched:
    """Voxels that can only be read by box."""

    def __init__(self, voxels):
        self.voxels, self.shape, self.dtype = voxels, voxels.shape, voxels.dtype
        self.seen = np.zeros(voxels.shape, bool)

    def __getitem__(self, box):
        assert all(0 <= side.start < side.stop <= size for side, size in zip(box, self.shape, strict=True))
        self.seen[box] = True
        return self.voxels[box]


def job_for(voxels, spacings=1.0, **options):
    volume = Volume(voxels, Grid.axis_aligned(voxels.shape, spacings))
    return SimpleNamespace(scans=[describe(volume)[0]], target=output_grid(volume.grid, Request(**options)))


def enlarger_for(model, job, savings=None):
    return Enlarger(model, job.scans[0], job.target, torch.device("cpu"), savings)


def whole(enlarger, job):
    return enlarger.block(whole_box(job.target.shape))


@pytest.fixture
def interpolating(tiny, monkeypatch):
    """Makes the network a perfect one for ramps: it interpolates linearly, on its weights' grid convention."""

    def make(scale, grid):
        def pieces(self, box, progress):
            voxels = torch.from_numpy(self.source[whole_box(self.source.shape)])[None, None]
            options = {"mode": "trilinear", "align_corners": grid == "corners"}
            fine = torch.nn.functional.interpolate(voxels, scale_factor=scale, **options)[0, 0]
            for plane in range(box[0].start, box[0].stop):
                piece = (slice(plane, plane + 1), *box[1:])
                yield piece, fine[piece]

        monkeypatch.setattr(Engine, "pieces", pieces)
        model = tiny(scale=scale)
        model.info = WeightsInfo("min-max", grid)
        return model

    return make


@pytest.mark.parametrize("grid", ["centres", "corners"])
@pytest.mark.parametrize(
    ("scale", "options"), [(4, {"scale": 4}), (2, {"scale": 3.3}), (4, {"scale": 1.5}), (3, {"spacing": 1.0})]
)
def test_fixed_scale_output_lands_in_the_right_place(interpolating, grid, scale, options):
    def ramp(on):
        return on.to_lps(np.moveaxis(np.indices(on.shape), 0, -1)) @ [1.0, 2.0, 0.5] + 100

    source = Grid.axis_aligned((14, 15, 16), (3, 1, 1))
    job = job_for(ramp(source), source.spacing, **options)
    result = job.scans[0].intensity.restore(whole(enlarger_for(interpolating(scale, grid), job), job), float)
    error = np.abs(result - ramp(job.target))
    interior = as_box(np.array(error.shape) // 4, np.array(error.shape) * 3 // 4)
    assert error[interior].max() < 0.03  # the other convention is 0.5 off here
    assert error.max() < 2.5  # half a voxel at the faces, where the ramp is not continued


@pytest.mark.parametrize(("normalisation", "extremes"), [("min-max", (0, 1)), ("none", (-200, 600))])
def test_a_network_sees_the_intensities_that_it_was_trained_on(tiny, noise, normalisation, extremes, monkeypatch):
    seen = []

    def run(self, cubes):
        seen.append(cubes)
        return torch.nn.functional.interpolate(central_cube(cubes, 8), scale_factor=2)

    monkeypatch.setattr(Engine, "_run", run)
    voxels, model = 400 * noise(8, 8, 8), tiny()
    voxels[1, 2, 3:5] = -200, 600
    model.info, job = WeightsInfo(normalisation), job_for(voxels)
    result = job.scans[0].intensity.restore(whole(enlarger_for(model, job, Savings.none()), job), np.float32)
    assert (seen[0].min(), seen[0].max()) == pytest.approx(extremes, abs=1e-3)
    np.testing.assert_allclose(result[::2, ::2, ::2], voxels, atol=1e-3)


@pytest.mark.parametrize("kind", ["own scale", "resampled", "any ratio"])
def test_a_box_equals_that_box_of_the_whole_and_reads_only_its_surroundings(tiny, noise, kind):
    if kind == "any ratio":
        model, voxels, spacings = tiny(COMPACT, shallow_channels=(0, 8)), noise(70, 20, 40), (3, 1, 1)
    else:
        model, voxels, spacings = tiny(), noise(40, 6, 9), (1, 1, 1)
    model.info = WeightsInfo(grid="corners" if kind == "resampled" else "centres")
    source = Watched(voxels)
    job = job_for(source, spacings, scale=1.7 if kind == "resampled" else None)
    enlarger = enlarger_for(model, job, FLOAT32)
    expected = whole(enlarger, job)
    source.seen[:] = False
    for box in (as_box((5, 0, 3), (14, 7, 15)), as_box((9, 9, 9), (10, 10, 10))):
        np.testing.assert_allclose(enlarger.block(box), expected[box], atol=2e-4 * expected.std())
    assert source.seen[0].any() and not source.seen[-5:].any()
    far_end = as_box(np.subtract(expected.shape, 3), expected.shape)
    np.testing.assert_allclose(enlarger.block(far_end), expected[far_end], atol=2e-4 * expected.std())


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 9, 3), (2, 3, 4)])
def test_volumes_smaller_than_a_tile(tiny, noise, shape):
    for model in (tiny(), tiny(COMPACT, shallow_channels=(0, 8))):
        model.info, job = WeightsInfo(grid="corners"), job_for(noise(*shape))
        result = whole(enlarger_for(model, job), job)
        assert result.shape == job.target.shape and result.dtype == np.float32 and np.isfinite(result).all()


def test_the_authors_checkpoint_runs_through_the_pipeline(parity_folder, noise):
    volume = Volume((1000 * noise(6, 10, 12)).astype(np.int16), Grid.axis_aligned((6, 10, 12), (3, 1, 1)))
    result = pipeline.enlarge([volume], Request(weights=parity_folder / "l1_x3" / "100_G.h5", device="cpu"))
    assert (result.volume.voxels.shape, result.volume.voxels.dtype) == ((18, 10, 12), np.int16)
    assert result.weights == "100_G.h5" and "3 times" in result.notes[0]


@pytest.mark.parametrize(("scale", "exact", "tiles"), [(4, False, 2), (4, True, 3), (2, False, 3)])
def test_the_small_overlap_is_taken_only_where_it_is_cheap(tiny, noise, scale, exact, tiles):
    job, fractions = job_for(noise(4, 4, 28), scale=scale), set()
    enlarger = enlarger_for(tiny(context_sizes=(32, 16), window=4, scale=scale), job, Savings.none() if exact else None)
    enlarger.block(whole_box(job.target.shape), lambda fraction, stage: fractions.add(fraction))
    assert len(fractions - {0, 1}) == tiles


@pytest.mark.parametrize(
    ("trained", "scale", "notes"), [(None, 8, []), (2, 2, []), (2, 3, ["2 times"]), (None, 9, ["up to 8"])]
)
def test_any_ratio_weights_say_when_a_job_is_unlike_their_training(tiny, trained, scale, notes):
    model = tiny(COMPACT, shallow_channels=(0, 8))
    model.info = WeightsInfo(trained_scale=trained)
    found = caveats(model, np.full(3, scale))
    assert all(words in note for words, note in zip(notes, found, strict=True))


def test_weights_are_loaded_once_until_their_file_changes(tiny, tmp_path):
    save_weights(tiny(), path := tmp_path / "model.safetensors")
    assert cached_model(path) is cached_model(path)
    save_weights(tiny(scale=3), path)
    assert cached_model(path).config.scale == 3


def test_progress_rises_to_one_and_can_cancel_inside_a_tile(tiny, noise, monkeypatch):
    monkeypatch.setattr(engine, "_SECONDS_BETWEEN_REPORTS", 0)
    job, fractions = job_for(noise(8, 8, 12)), []
    enlarger, box = enlarger_for(tiny(), job), whole_box(job.target.shape)

    def cancel(fraction, stage):
        fractions.append(fraction)
        if len(fractions) == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        enlarger.block(box, cancel)
    assert fractions == [0] * 5
    enlarger.block(box, cancel)
    assert fractions == sorted(fractions) and fractions[-1] == 1 and len(set(fractions)) == 4


class TestLimitedMemory:
    @pytest.fixture
    def limit(self, monkeypatch):
        """Lets only so many tiles at a time through on each kind of device, and lists the batches tried."""

        def set_limits(**largest):
            run, tried = Engine._run, []

            def limited(self, cubes):
                tried.append(len(cubes))
                if len(cubes) > largest[cubes.device.type]:
                    raise torch.cuda.OutOfMemoryError("CUDA out of memory.")
                return run(self, cubes)

            monkeypatch.setattr(Engine, "_run", limited)
            monkeypatch.setattr(engine, "fitting_batch", lambda *_: 4)
            return tried

        return set_limits

    def test_batches_shrink_and_then_the_cpu_takes_over(self, tiny, noise, limit, tmp_path, monkeypatch):
        save_weights(tiny(), weights := tmp_path / "model.safetensors")
        volume, request = Volume(noise(8, 12, 12), Grid.axis_aligned((8, 12, 12))), Request(weights=weights, exact=True)
        expected = pipeline.enlarge([volume], request).volume.voxels
        tried = limit(meta=0, cpu=2)
        monkeypatch.setattr(device, "choose_device", lambda name, _: (torch.device(name.replace("auto", "meta")), []))
        result = pipeline.enlarge([volume], request)
        np.testing.assert_allclose(result.volume.voxels, expected, atol=1e-4)
        assert tried == [4, 2, 1, 1, 4, 2, 2] and "out of memory, so the CPU was used" in result.notes[0]

    def test_a_full_cpu_is_an_error_for_the_user(self, tiny, noise, limit, tmp_path):
        save_weights(tiny(), weights := tmp_path / "model.safetensors")
        limit(cpu=0)
        with pytest.raises(TooLargeError):
            pipeline.enlarge(
                [Volume(noise(8, 8, 8), Grid.axis_aligned((8, 8, 8)))], Request(weights=weights, device="cpu")
            )


def test_an_overflow_is_never_returned(tiny, noise):
    model, job = tiny(), job_for(noise(8, 8, 8))
    model.head.last.weight.mul_(1e38).mul_(10)
    with pytest.raises(SuperResolutionError, match="not finite"):
        whole(enlarger_for(model, job), job)
