import socket
import threading
import time
from dataclasses import replace

import numpy as np
import psutil
import pytest
import zarr

from SuperResolutionLib import io, pipeline
from SuperResolutionLib.cli.main import main
from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.evaluation.phantom import make_phantom, thick_slice_scan
from SuperResolutionLib.inputs import Inputs
from SuperResolutionLib.io.zarr import blocks as zarr_blocks
from SuperResolutionLib.io.zarr import sink as zarr_sink
from SuperResolutionLib.plan import plan_for
from SuperResolutionLib.request import Request
from SuperResolutionLib.runtime import executors
from SuperResolutionLib.volume.grid import Grid
from Testing.large.small_network import save_small_network


@pytest.fixture(scope="module")
def scan():
    """A CT in whole numbers, with padding."""
    phantom = make_phantom((14, 30, 36))
    voxels = np.rint(2 * phantom.voxels - 1000).astype(np.int16)
    j, i = np.indices(voxels.shape[1:])
    voxels[:, np.hypot(j - 14.5, i - 17.5) > 19] = -3024
    return replace(phantom, voxels=voxels, grid=Grid.axis_aligned(voxels.shape, (2.5, 1, 1)))


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return Request(
        spacing=(0.5, 0.75, 0.9), weights=save_small_network(tmp_path_factory.mktemp("net") / "n.safetensors")
    )


@pytest.fixture(scope="module")
def expected(scan, job):
    return pipeline.enlarge([scan], job).volume


def assert_equal_volume(path, expected):
    volume = io.read_volume(path)
    np.testing.assert_allclose(volume.grid.index_to_lps, expected.grid.index_to_lps, atol=1e-5)
    assert volume.voxels.dtype == expected.voxels.dtype
    # Sums in another order can round a half the other way.
    assert np.abs(volume.voxels - expected.voxels).max() <= 1
    assert np.mean(volume.voxels != expected.voxels) < 0.002


def enlarge_in_blocks(scan, request, output, name, overwrite=False, block_edge=None, **where):
    inputs, executor = Inputs.of(*np.ravel(scan)), executors.Executor(**where)
    with zarr_sink.zarr_sink(output, name, executor, overwrite=overwrite, block_edge=block_edge) as sink:
        return pipeline.run(plan_for(inputs, request), inputs, sink)


def command(source, output, job, *more):
    words = ["run", source, "-o", output, "--spacing", "0.5,0.75,0.9", "--weights", job.weights, "--block-size", 32]
    return main([*map(str, words), *more])


@pytest.mark.parametrize("name", ["scan.nrrd", "scan.ome.zarr", "scan.nii.gz"])
def test_blocks_equal_the_result_in_memory(tmp_path, scan, job, expected, name):
    io.write_volume(scan, tmp_path / name)
    assert command(tmp_path / name, tmp_path / "out.ome.zarr", job) == 0
    assert_equal_volume(tmp_path / "out.ome.zarr", expected)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.json", "out.ome.zarr", name]
    coarser = zarr.open_array(tmp_path / "out.ome.zarr/1", mode="r")[:19]
    means = expected.voxels[:38].reshape(19, 2, 20, 2, 36, 2).mean((1, 3, 5))
    np.testing.assert_allclose(coarser, means, atol=1)


@pytest.mark.parametrize(("method", "count"), [("auto", 1), ("inr", 1), ("auto", 2)])
def test_every_method_and_merging_run_by_blocks(tmp_path, method, count):
    scans = [thick_slice_scan(make_phantom((40, 36, 36)), axis=axis) for axis in range(count)]
    scans = [replace(scan, voxels=scan.voxels.astype("i2")) for scan in scans]
    result = enlarge_in_blocks(scans, Request(method), tmp_path / "out.zarr", "job", block_edge=32)
    expected = pipeline.enlarge(scans, Request(method))
    assert_equal_volume(tmp_path / "out.zarr", expected.volume)
    assert result.scans[0].residual == pytest.approx(expected.scans[0].residual, rel=0.1)


def test_a_region_in_blocks_equals_the_region_in_memory(tmp_path, scan, job):
    request = replace(job, region=tuple(scan.grid.to_lps([[2, 9, 10], [9, 20, 30]])))
    enlarge_in_blocks(scan, request, tmp_path / "out.zarr", "job", block_edge=32)
    assert_equal_volume(tmp_path / "out.zarr", pipeline.enlarge([scan], request).volume)


def test_an_interrupted_run_resumes_but_not_as_another_job(tmp_path, scan, job, expected, monkeypatch, capsys):
    io.write_volume(scan, source := tmp_path / "scan.nrrd")
    output, computed = tmp_path / "out.ome.zarr", []

    def counted(job, block, progress):
        if len(computed) == 5:
            computed.append(None)
            raise KeyboardInterrupt
        computed.append(block.marker.name)
        return zarr_blocks.run_block(job, block, progress)

    monkeypatch.setattr(zarr_sink, "run_block", counted)
    assert command(source, output, job) == 130
    assert not output.exists() and io.find_volumes(tmp_path) == [source]
    assert command(source, output, job, "--profile", "box") == 1
    assert "unfinished run" in capsys.readouterr().err
    assert command(source, output, job) == 0
    assert "Resumed" in capsys.readouterr().out
    assert len(set(computed)) == len(computed)
    assert_equal_volume(output, expected)


def test_two_workers_on_loopback_survive_the_death_of_one(tmp_path, scan, job, expected):
    me, seen = psutil.Process(), {}
    earlier, done = set(me.children()), tmp_path / "out.zarr.unfinished/done"

    def kill_a_busy_worker():
        while not seen.get("over") and not any(done.glob("*")):
            time.sleep(0.005)
        started = [child for child in me.children() if child not in earlier]
        workers = [child for child in started if "spawn_main" in " ".join(child.cmdline())]
        sockets = [link for process in (me, *workers) for link in process.net_connections()]
        seen.update(hosts={link.laddr.ip for link in sockets if link.status == "LISTEN"}, workers=len(workers))
        workers[0].kill()
        seen["finished"] = len(list(done.glob("0-*")))

    killer = threading.Thread(target=kill_a_busy_worker)
    killer.start()
    try:
        enlarge_in_blocks(scan, job, tmp_path / "out.zarr", "job", workers=2, block_edge=32)
    finally:
        seen["over"] = True
        killer.join()
    assert (seen["workers"], seen["hosts"]) == (2, {"127.0.0.1"})
    assert seen["finished"] < 12
    assert_equal_volume(tmp_path / "out.zarr", expected)
    assert not [child for child in me.children() if child not in earlier and "spawn_main" in " ".join(child.cmdline())]


def test_a_cluster_is_used_by_its_address(tmp_path, scan, job, expected):
    from distributed import LocalCluster

    io.write_volume(scan, tmp_path / "scan.mha")
    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(
        n_workers=1, threads_per_worker=2, processes=False, scheduler_kwargs={"dashboard": False}, **loopback
    ) as cluster:
        assert command(tmp_path / "scan.mha", tmp_path / "out.zarr", job, "--scheduler", cluster.scheduler_address) == 0
        assert cluster.scheduler.n_tasks >= 12
    assert_equal_volume(tmp_path / "out.zarr", expected)


def test_each_worker_gets_one_gpu():
    environments = executors.worker_environments(2, ["3", "5"])
    assert [environment["CUDA_VISIBLE_DEVICES"] for environment in environments] == ["3", "5"]


def test_a_failed_start_leaves_nothing_and_spares_other_folders(tmp_path, scan, job):
    (weights := tmp_path / "broken.safetensors").write_bytes(b"not weights")
    with pytest.raises(SuperResolutionError):
        enlarge_in_blocks(scan, replace(job, weights=weights), tmp_path / "out.zarr", "job")
    assert list(tmp_path.iterdir()) == [weights]
    (tmp_path / "out.zarr.unfinished/notes").mkdir(parents=True)
    with pytest.raises(SuperResolutionError, match="in the way"):
        enlarge_in_blocks(scan, job, tmp_path / "out.zarr", "job", overwrite=True)
    assert (tmp_path / "out.zarr.unfinished/notes").is_dir()


def test_an_absent_scheduler_gives_a_message(tmp_path, scan, job, monkeypatch):
    monkeypatch.setattr(executors, "_CONNECT_SECONDS", 0.3)
    with socket.socket() as reserved, pytest.raises(SuperResolutionError, match="cannot reach"):
        reserved.bind(("127.0.0.1", 0))
        enlarge_in_blocks(
            scan, job, tmp_path / "out.zarr", "job", scheduler="tcp://{}:{}".format(*reserved.getsockname())
        )
    assert not list(tmp_path.iterdir())
