import numpy as np
import pytest
import torch

from SuperResolutionLib.networks.loading import load_model
from SuperResolutionLib.networks.mtvnet.engine import Engine, Savings
from SuperResolutionLib.networks.mtvnet.fast.form import fast_form
from SuperResolutionLib.networks.mtvnet.runner import Graphed
from SuperResolutionLib.runtime.device import choose_device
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
