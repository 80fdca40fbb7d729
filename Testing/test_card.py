"""Jobs as for a graphics card, with none at hand."""

import gc

import numpy as np
import pytest
import torch

from SuperResolutionLib import job, load_model, pipeline
from SuperResolutionLib.calibration.description import describe
from SuperResolutionLib.evaluation.phantom import make_phantom, thick_slice_scan
from SuperResolutionLib.io import read_volume
from SuperResolutionLib.reconstruction import device_choice, driver
from SuperResolutionLib.reconstruction.layout import TileSize, lattices_for
from SuperResolutionLib.reconstruction.methods import choose_method
from SuperResolutionLib.reconstruction.resident import ResidentVoxels
from SuperResolutionLib.request import Request
from SuperResolutionLib.runtime import device
from SuperResolutionLib.runtime.progress import silent
from SuperResolutionLib.runtime.threads import thread_count
from SuperResolutionLib.runtime.transfers import copied_in_one_piece
from SuperResolutionLib.volume.grid import Grid, whole_box
from SuperResolutionLib.volume.volume import Volume
from Testing.card import counted_as_for_a_card

CPU = torch.device("cpu")
SCAN = thick_slice_scan(make_phantom((64, 80, 72)))


def large_ct(slice_spacing=5, count=60):
    voxels = np.resize(SCAN.voxels.astype("i2"), (count, 512, 512))
    return Volume(voxels, Grid.axis_aligned(voxels.shape, (slice_spacing, 1, 1)))


@pytest.mark.parametrize(("slice_spacing", "count"), [(5, 60), (11.1, 30)])
def test_a_large_ct_asks_little_of_the_host(slice_spacing, count):
    counts = counted_as_for_a_card([large_ct(slice_spacing, count)], Request(slice_correction=False), 16e9)
    assert counts.calls.total() <= 6000 and counts.uploads <= 50 and counts.waits <= 6


@pytest.mark.parametrize("method", ["mtvnet", "edge"])
def test_tiles_fit_a_small_card_and_fill_a_large_one(method):
    algorithm, grids = choose_method(Request(method), [SCAN.grid]), [Grid.axis_aligned((60, 512, 512), (5, 1, 1))]
    output = grids[0].with_spacing(1)
    for free in (2e9, 6e9):
        axes = lattices_for(algorithm, grids, output, TileSize(free))
        largest = np.prod([max(map(axis.length_with_context, range(len(axis.spans)))) for axis in axes])
        assert 0.4 * free < largest * algorithm.cost(grids, output).tile_bytes < 1.05 * free


@pytest.mark.parametrize("name", ["mtvnet", "edge"])
def test_large_tiles_agree_with_small_ones(shared, name):
    """To within what half precision changes: 0.5% of the range in all but one voxel of a thousand."""
    fine = read_volume(shared / "volumes/test/mr_t1_philips.nii.gz")
    scan = describe(thick_slice_scan(fine))[0]
    method, box = choose_method(Request(name, exact=True), [scan.grid]), whole_box(fine.grid.shape)
    with torch.no_grad():
        small, large = (
            driver.Reconstruction(method, [scan], fine.grid, CPU, size=TileSize(free)).block(box, silent).numpy()
            for free in (None, 16e9)
        )
    assert small.shape == large.shape and 0 < np.quantile(np.abs(small - large), 0.999) < 0.005


def test_a_card_that_runs_out_of_memory_gets_smaller_tiles_before_the_cpu_gets_any(monkeypatch):
    tried = []

    def computed(self, prepared, *rest):
        tried.append(prepared.tile_bytes)
        if (prepared.tile_bytes or 0) > room:
            raise RuntimeError("CUDA out of memory")
        return job.BlockReport(str(prepared.reconstruction.device), prepared.notes, np.ones((1, 4)), None)

    monkeypatch.setattr(job.Job, "_computed", computed)
    monkeypatch.setattr(device_choice, "choose_device", lambda *_: (torch.device("meta"), []))
    monkeypatch.setattr(device, "free_bytes", lambda _: 16e9)
    room = 1e9
    result = pipeline.enlarge([SCAN], Request())
    assert (result.device, result.notes, len(tried)) == ("meta", [], 3)
    room = 1e6
    result = pipeline.enlarge([SCAN], Request())
    assert result.device == "cpu" and "ran out of memory" in result.notes[0]


@pytest.mark.parametrize("dtype", ["i2", "u2", "f4"])
def test_a_scan_is_normalised_on_the_device_as_on_the_host(dtype):
    voxels = np.pad(SCAN.voxels + 2000, ((0, 0), (4, 4), (4, 4))).astype(dtype)
    scan = describe(Volume(voxels, Grid.axis_aligned(voxels.shape)))[0]
    resident, box = ResidentVoxels(scan.voxels, CPU), np.s_[2:9, 0:30, 5:80]
    resident.hold(np.s_[1:12, 0:40, 0:80])
    assert scan.intensity.padding == 0
    np.testing.assert_allclose(resident[box], scan.voxels[box], atol=1e-6)


def test_weights_that_cross_in_one_piece_are_the_same_weights():
    model = load_model()
    crossed = copied_in_one_piece(model, CPU).state_dict()
    for name, own in model.state_dict().items():
        assert torch.equal(own, crossed[name]) and own.data_ptr() != crossed[name].data_ptr()
        assert own.is_contiguous() == crossed[name].is_contiguous()


@pytest.mark.parametrize(("cores", "tiles", "count"), [(2, 8, 1), (2, 64, 2), (16, 64, 8), (16, 400, 16), (24, 3, 3)])
def test_tiles_spread_over_all_cores(cores, tiles, count):
    assert thread_count(cores, tiles, 12) == count


@pytest.mark.parametrize(("method", "guides"), [("mtvnet", 0), ("edge", 0), ("edge", 1), ("inr", 1)])
def test_no_tile_waits_for_the_garbage_collector_to_be_freed(method, guides):
    """Python counts objects and not their bytes, so it would come too late for a card's memory or a laptop's."""
    request = Request(method, device="cpu", uncertainty=True)
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        pipeline.enlarge([SCAN], request, guides=[make_phantom((64, 80, 72))] * guides)
        gc.collect()
        assert sum(each.nbytes for each in gc.garbage if type(each) is torch.Tensor) == 0
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
