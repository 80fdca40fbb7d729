"""Every way for a job to end early leaves the scene as it was. The `user` fixture checks for temporary files."""

import os
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest
import slicer

from Testing.host import scene
from Testing.host.user import User
from Testing.programs import make_program


@pytest.fixture
def start_long_job(user, host, head, worker):
    """Returns the worker's process once it has begun, which is before it has spent seconds on importing torch."""

    def start(begun=lambda task: task.stage == "Preparing" or task.fraction > 0):
        user.pick("methodBox", "INR")
        user.pick("resolutionBox", "Enlarge by")
        user.type("scaleBox", 6)
        user.click("applyButton")
        host.run_until(lambda: begun(user.panel.task) or user.panel.task.done)
        assert user.panel.busy, user.reads("failureLabel")
        return worker.greeting["pid"]

    return start


def test_cancel_ends_the_real_worker_and_not_just_its_launcher(user, host, start_long_job):
    pid = start_long_job(lambda task: task.fraction > 0.02 and task.seconds_left)
    assert psutil.Process(pid).ppid() != os.getpid()
    assert user.widget("progressBar").value() >= 2
    assert "left" in user.reads("statusLabel")
    assert not user.can_use("applyButton")
    assert list(host.temporary.iterdir())

    user.click("cancelButton")

    assert not psutil.pid_exists(pid)
    assert not list(host.temporary.iterdir())
    assert "cancelled" in user.reads("statusLabel")
    assert scene.volume_names() == ["Head"]
    assert user.can_use("applyButton") and not user.can_use("cancelButton")


def test_cancel_spares_the_local_process_whose_id_a_wrapped_worker_tells(user, worker, start_long_job, tmp_path):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as bystander:
        # As in a container: the worker is not the wrapper, and its ID means something else out here.
        script = f"import os, sys; os.getpid = lambda: {bystander.pid}; exec(sys.argv[-1])"
        code = f"sys.exit(subprocess.call([sys.executable, '-c', {script!r}, *sys.argv[1:]]) != 0)"
        wrapper = make_program(tmp_path / "python in a box", code)
        user.type("pythonEdit", wrapper)
        assert start_long_job(lambda task: task.fraction > 0.02) == bystander.pid
        *_, real = (child for child in psutil.Process().children(recursive=True) if script in child.cmdline())

        user.click("cancelButton")

        assert not real.is_running()
        bystander.communicate(b"\n")
        assert bystander.returncode == 0


def test_cancel_while_python_is_starting_leaves_no_process(user, host, head, worker):
    worker.release()
    others = set(psutil.Process().children(recursive=True))
    user.click("applyButton")
    host.run_until(lambda: worker.is_running)
    user.click("cancelButton")
    assert set(psutil.Process().children(recursive=True)) <= others


@pytest.mark.parametrize(("crashes", "cause"), [(False, "ran out of memory"), (True, "crashed (Segmentation fault)")])
def test_a_dead_worker_is_explained(user, start_long_job, crashes, cause):
    if crashes and sys.platform == "win32":
        pytest.skip("Windows cannot send a signal to a process")
    process = psutil.Process(pid := start_long_job())
    process.send_signal(signal.SIGSEGV) if crashes else process.kill()
    user.wait()
    assert cause in user.reads("failureLabel")
    assert f"process {pid}" in user.log()
    assert scene.volume_names() == ["Head"]
    assert user.can_use("applyButton")


def test_closing_the_scene_stops_the_job(user, add_volume, truth, start_long_job):
    pid = start_long_job()
    slicer.mrmlScene.Clear(False)
    add_volume(truth, "Another patient")  # which gets the old input's ID
    assert not psutil.pid_exists(pid) and not user.panel.busy
    assert scene.volume_names() == ["Another patient"]


def test_deleting_the_input_stops_the_job(user, head, start_long_job):
    pid = start_long_job()
    slicer.mrmlScene.RemoveNode(head)
    user.wait()
    assert not psutil.pid_exists(pid)
    assert "input left the scene" in user.reads("statusLabel")
    assert scene.volume_names() == []


def test_unloading_the_module_stops_the_job(user, host, head, worker):
    panel = host.open_panel()
    User(host, panel).click("applyButton")
    host.run_until(lambda: worker.greeting)
    pid = worker.greeting["pid"]
    host.close_panel(panel)
    assert panel.task.done and not psutil.pid_exists(pid)


def test_an_output_deleted_meanwhile_is_made_anew(user, head):
    output = user.create_in("outputSelector")
    user.click("applyButton")
    slicer.mrmlScene.RemoveNode(output)
    user.wait()
    assert scene.volume_names() == ["Head", "Head sharp"]


def test_an_idle_worker_is_let_go_and_started_again(user, host, head, gui, worker, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(gui.worker_process, "IDLE_SECONDS", 0)
        user.run("applyButton")
        host.run_until(lambda: not worker.is_running)
    assert user.run("applyButton").GetImageData() is not None


def test_voxels_that_a_crash_left_days_ago_are_removed_and_nothing_else(user, host):
    files = {
        "SuperResolution-crashed0/inputs0.raw": 3,
        "SuperResolution-running0/inputs0.raw": 1,
        "SuperResolution-unpacked/README.md": 3,
    }
    for name, days in files.items():
        (path := host.temporary / name).parent.mkdir()
        path.write_bytes(b"voxels")
        os.utime(path.parent, (time.time() - 86400 * days,) * 2)
    host.module.SuperResolutionLogic()
    left = sorted(host.temporary.iterdir())
    for folder in left:
        shutil.rmtree(folder)
    assert [folder.name for folder in left] == ["SuperResolution-running0", "SuperResolution-unpacked"]
