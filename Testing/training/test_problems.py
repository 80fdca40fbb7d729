"""The unrolled network's examples, and its steps of learning."""

import warnings
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from SuperResolutionLib.networks.loading import load_model
from SuperResolutionLib.networks.mtvnet.unrolled.problem import Problem
from SuperResolutionLib.physics.acquisition import Acquisition
from SuperResolutionLib.physics.noise import white_noise
from SuperResolutionLib.physics.separable import SeparableOperator
from SuperResolutionLib.runtime.graphs import leaves_of
from SuperResolutionLib.training.cache import open_cache
from SuperResolutionLib.training.learner import Learner
from SuperResolutionLib.training.problem_examples import ProblemExamples
from SuperResolutionLib.training.problems import white_noise_of
from SuperResolutionLib.training.process_group import ProcessGroup
from SuperResolutionLib.training.random_scans import RandomScans
from SuperResolutionLib.training.real_pairs import RealPairs, measured_draw
from SuperResolutionLib.training.recipe import Recipe
from SuperResolutionLib.training.scanners import one_stack
from SuperResolutionLib.training.simulation import Simulation
from SuperResolutionLib.volume.grid import Grid
from SuperResolutionLib.volume.volume import Volume

CPU, TILE = torch.device("cpu"), Grid.axis_aligned((32, 32, 32))
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
MERGING_STEP = 5


def examples(cache, device=CPU):
    scans = RandomScans(open_cache(cache), Simulation(synthetic_share=0.3), 32, 0, torch.device(device))
    return ProblemExamples(scans, 32, 0, torch.device(device))


def learner(device):
    model = load_model()
    return Learner(model, Recipe.complete({"batch_size": 2}, model.config), ProcessGroup(torch.device(device)))


@pytest.mark.parametrize("seed", range(8))
@torch.no_grad()
def test_the_network_computes_in_training_what_it_does_in_a_job(seed):
    rng, model = np.random.default_rng(seed), load_model()
    ((scan, _),) = one_stack(rng, Simulation(profile="gaussian"), TILE)
    scan = replace(scan, voxels=rng.random(scan.acquisition.shape, np.float32), noise=0.01)
    operator = SeparableOperator(scan, TILE, CPU)
    draw = measured_draw(np.zeros(TILE.shape), TILE, scan, CPU)
    batch = ProblemExamples(lambda *_: draw, 32, 0, CPU).batch(0, range(1), 1)
    in_a_job = model(Problem.of([scan], [operator], TILE))
    assert (batch.through(model, torch.float32)[0, 0] - in_a_job).abs().max() < 1e-3
    level = white_noise_of(batch.cubes[:, 0], batch.conditions["per_axis"][:, 0])
    assert level.item() == pytest.approx(white_noise(operator.samples[None].numpy()), rel=0.3)


@pytest.mark.parametrize("step", [3, MERGING_STEP])
def test_an_example_depends_on_its_number_alone(cache, step):
    whole, part = examples(cache).batch(step, range(4), 4), examples(cache).batch(step, range(2, 4), 4)
    assert whole.cubes.shape[1] == (3 if step == MERGING_STEP else 1)
    for ours, theirs in zip(leaves_of(whole), leaves_of(part), strict=True):
        if isinstance(ours, torch.Tensor):
            torch.testing.assert_close(ours[2:], theirs)
    assert not torch.equal(whole.truth[0], whole.truth[1])


@pytest.mark.parametrize("ratios", [(1, 1, 4), (1, 2.5, 1), (2, 2, 2)])
def test_a_pairs_scan_lies_on_its_truth_however_they_are_turned(cache, ratios):
    entry = open_cache(cache)[0]
    grid = entry.fine.grid.with_spacing(entry.fine.grid.spacing * ratios)
    coarse = Volume(Acquisition.named(grid, "gaussian").forward(entry.fine.voxels[:], entry.fine.grid), grid)
    pairs = RealPairs([replace(entry, coarse=coarse)], "gaussian", 32, CPU)
    batch = ProblemExamples(pairs, 32, 0, CPU).batch(0, range(6), 6)
    (operator,) = batch.problem().operators
    errors = [
        operator.residual(truth)[:, 2:6, 2:14, 2:14].norm()
        for truth in (batch.truth[:, 0], batch.truth[:, 0].roll(1, 1))
    ]
    assert errors[0] < 0.05 * errors[1]
    assert batch.conditions["description"][:, 0].exp().tolist() == pytest.approx([max(ratios)] * 6)


class _HostReads(TorchDispatchMode):
    """On a CPU, the operators that would make the host wait for a card."""

    def __init__(self, found):
        super().__init__()
        self.found = found

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        if any(name in str(function) for name in ("_local_scalar_dense", "nonzero", "masked_select", "unique")):
            self.found.append(function)
        return function(*arguments, **options or {})


@contextmanager
def synchronisations(device):
    found = []
    if device == "cpu":
        with _HostReads(found):
            yield found
        return
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield found
        finally:
            torch.cuda.set_sync_debug_mode("default")
    found += [warning for warning in caught if "called a synchronizing" in str(warning.message)]


@pytest.mark.parametrize("device", DEVICES)
def test_a_step_waits_for_the_device_only_to_read_its_loss(cache, device):
    source, taught = examples(cache, device), learner(device)
    for step in (0, 1, 2, 5, 11, 17) if device == "cuda" else ():  # which records the graphs
        taught.learn([source.batch(step, range(2), 2)], 1e-5)
    with synchronisations(device) as found:
        for step in (400, 401):
            assert np.isfinite(taught.learn([source.batch(step, range(2), 2)], 1e-5).item())
    assert len(found) == 2


@pytest.mark.parametrize("device", DEVICES)
def test_a_batch_that_is_not_finite_teaches_nothing_and_spoils_nothing(cache, device):
    source, taught = examples(cache, device), learner(device)
    for step in range(3):
        taught.learn([source.batch(step, range(2), 2)], 1e-5)
    before, batch = deepcopy(taught.model.state_dict()), source.batch(3, range(2), 2)
    assert taught.learn([replace(batch, truth=batch.truth * torch.nan)], 1e-3).isnan()
    assert all(torch.equal(before[name], value) for name, value in taught.model.state_dict().items())
    taught.learn([batch], 1e-4)
    assert taught.learn([batch], 1e-4).isfinite()


@pytest.mark.cuda
def test_replayed_steps_learn_what_plain_ones_do(cache):
    source, losses = examples(cache, "cuda"), []
    for replays in (True, False):
        taught = learner("cuda")
        learn = taught.learn if replays else taught._update
        losses.append([learn([source.batch(step, range(2), 2)], 2e-4).item() for step in range(24)])
    assert taught.is_graphed and losses[0] == pytest.approx(losses[1], abs=0.05) and np.ptp(losses[0]) > 0.5
