import numpy as np
import pytest
import torch

from SuperResolutionLib import pipeline
from SuperResolutionLib.calibration.description import describe
from SuperResolutionLib.evaluation.phantom import make_phantom, thick_slice_scan
from SuperResolutionLib.networks.loading import load_model
from SuperResolutionLib.networks.mtvnet.engine import Engine, Savings
from SuperResolutionLib.networks.mtvnet.fast.form import fast_form
from SuperResolutionLib.networks.mtvnet.unrolled.problem import Problem
from SuperResolutionLib.physics.separable import SeparableOperator
from SuperResolutionLib.reconstruction.device_choice import choose_device
from SuperResolutionLib.request import Request
from SuperResolutionLib.runtime.graphs import Graphed
from SuperResolutionLib.runtime.progress import silent
from SuperResolutionLib.runtime.transfers import download
from SuperResolutionLib.volume.grid import whole_box

pytestmark = pytest.mark.cuda


@pytest.fixture(autouse=True)
def true_float32():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False), torch.inference_mode():
        yield


def enlarged(engine):
    result = np.empty(np.multiply(engine.source.shape, 2), np.float32)
    for box, piece in download(engine.pieces(whole_box(result.shape), silent)):
        result[box] = piece
    return result


def test_the_card_passes_its_trial():
    assert choose_device() == (torch.device("cuda"), [])


@pytest.mark.parametrize("name", ["l1_x3", "l2_x2", "l3_x4"])
def test_the_fast_form_matches_the_authors_output(parity_folder, name):
    arrays, fast = np.load(parity_folder / name / "io.npz"), fast_form(load_model(parity_folder / name / "100_G.h5"))
    output = fast.cuda()(torch.from_numpy(arrays["input"]).cuda())
    assert np.abs(output.cpu().numpy() - arrays["output"]).max() < 1e-4


@pytest.mark.parametrize("savings", [Savings.none(), Savings(half_precision=False), Savings()])
def test_graphs_batches_and_overlapped_copies_give_the_cpus_volume(tiny, noise, savings):
    model, volume = tiny(), noise(24, 23, 16)
    expected = enlarged(Engine(model, volume, torch.device("cpu"), savings))
    engine = Engine(model, volume, torch.device("cuda"), savings)
    assert (enlarged(engine) - expected).std() < (0.05 if savings.half_precision else 1e-4) * expected.std()
    assert engine.batch > 1 and isinstance(engine.tile_function(1000), Graphed)


def test_the_cards_memory_does_not_grow_with_the_depth(tiny, noise):
    peaks = []
    for depth in (32, 256):
        engine = Engine(tiny(), noise(depth, 24, 24), torch.device("cuda"), Savings(), batch=4)
        engine.tile_function(1000)
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        enlarged(engine)
        peaks.append(torch.cuda.max_memory_allocated() - before)
    assert peaks[1] < 1.5 * peaks[0]


@pytest.mark.parametrize(("ratio", "axes"), [(4, [1]), (12, [0]), (4, [0, 1, 2])])
@pytest.mark.parametrize("method", ["mtvnet", "edge", "inr"])
@pytest.mark.parametrize("exact", [True, False])
def test_a_job_gives_the_cpus_result(ratio, axes, method, exact):
    head = make_phantom((72, 64, 48))
    scans = [thick_slice_scan(head, ratio, axis) for axis in axes]
    with torch.inference_mode(False):
        on_cpu = pipeline.enlarge(scans, Request(method, device="cpu", exact=True))
        on_card = pipeline.enlarge(scans, Request(method, device="cuda", exact=exact))
    expected, found = (result.volume.voxels.astype("f4") for result in (on_cpu, on_card))
    assert on_card.device == "cuda"
    assert np.std(found - expected) < (0.01 if exact else 0.05) * np.std(expected - head.voxels)


def test_a_graph_can_hold_the_built_in_network_so_it_never_waits_for_the_card():
    scan, device = describe(thick_slice_scan(make_phantom((40, 44, 48)), 4, 1))[0], torch.device("cuda")
    tile = scan.grid.with_spacing(scan.grid.spacing.min())
    model, problem = load_model().cuda(), Problem.of([scan], [SeparableOperator(scan, tile, device)], tile)
    model(problem, torch.bfloat16)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        replayed = model(problem, torch.bfloat16)
    problem.operators[0].samples.square_()
    graph.replay()
    torch.testing.assert_close(replayed, model(problem, torch.bfloat16))
