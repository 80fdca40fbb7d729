import threading

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from SuperResolutionLib.runtime import cores
from SuperResolutionLib.volume.grid import Grid
from SuperResolutionLib.volume.warp import warp


@pytest.fixture
def three_cores(monkeypatch):
    monkeypatch.setattr(cores, "usable_cores", lambda: 3)


def test_items_run_side_by_side_and_come_in_order(three_cores):
    together = threading.Barrier(3, timeout=30)
    assert list(cores.in_threads(lambda item: (together.wait(), item)[1], range(9))) == list(range(9))


def test_a_caller_that_stops_leaves_the_rest_undone(three_cores):
    done = []
    outcomes = cores.in_threads(done.append, range(100))
    next(outcomes)
    outcomes.close()
    assert len(done) == 4


@pytest.mark.parametrize(("setting", "most"), [("1", 1), ("0", 1), ("4,2", None), ("100000", None)])
def test_the_users_limit_on_threads_holds(monkeypatch, setting, most):
    monkeypatch.delenv("OMP_NUM_THREADS")
    available = cores.usable_cores()
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    assert cores.usable_cores() == (most or available)


def test_a_volume_warped_in_slabs_is_the_volume_warped_whole(three_cores):
    voxels, source = np.random.default_rng(0).random((70, 80, 90), np.float32), Grid.axis_aligned((70, 80, 90))
    motion = np.eye(4)
    motion[:3, :3] = Rotation.from_rotvec([0.1, -0.2, 0.05]).as_matrix()
    target = source.moved(motion)
    whole = ndimage.affine_transform(voxels, target.index_map_to(source), order=1, mode="nearest")
    np.testing.assert_allclose(warp(voxels, source, target, 1), whole, atol=1e-4)
