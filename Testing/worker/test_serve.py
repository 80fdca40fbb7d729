"""The worker by itself, on plain pipes."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.evaluation.phantom import make_phantom
from SuperResolutionLib.worker import leftovers, protocol, voxel_files
from SuperResolutionLib.worker.serve import explain


@pytest.fixture
def process():
    environment = {**os.environ, protocol.PATHS_VARIABLE: json.dumps([str(Path(__file__).parents[2])])}
    command = [sys.executable, "-c", protocol.BOOTSTRAP]
    process = subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    # On Windows, a virtual environment's python.exe is a launcher.
    pid = next_event(process)["pid"]
    assert pid in (process.pid, *(child.pid for child in psutil.Process(process.pid).children()))
    yield process
    process.kill()
    process.wait()
    process.stdin.close()
    process.stdout.close()


def next_event(process):
    return protocol.decode(process.stdout.readline().decode("ascii"))


def command(folder, **request):
    folder.mkdir()
    inputs = [voxel_files.save_volume(make_phantom((8, 8, 8)), folder / "0.raw")]
    arguments = {"inputs": inputs, "request": request}
    return protocol.encode({"task": "enlarge", "folder": str(folder), "arguments": arguments})


def disappears(folder):
    """On Windows, a process that outlives the worker removes the files that it had mapped."""
    deadline = time.monotonic() + 60
    while folder.exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    return not folder.exists()


def test_it_outlives_a_refusal_and_leaves_when_its_input_closes(process, tmp_path):
    process.stdin.write(command(tmp_path / "Müller", scale=1000))
    event = next_event(process)
    assert event["event"] == "failed" and event["refused"] and "coarser spacing" in event["message"]
    process.stdin.close()
    assert process.wait(60) == 0


def test_it_removes_the_voxels_and_leaves_when_slicer_dies(process, tmp_path):
    process.stdout.close()
    process.stdin.write(command(tmp_path / "job"))
    assert process.wait(60) == 1
    assert disappears(tmp_path / "job")


def test_closing_its_input_ends_it_in_the_middle_of_a_command(process, tmp_path):
    process.stdin.write(command(tmp_path / "job", method="inr", scale=16))
    assert next_event(process)["event"] == "progress"
    process.stdin.close()
    assert process.wait(60) == 1
    assert b'"done"' not in process.stdout.read() and disappears(tmp_path / "job")


def test_the_answer_to_a_finished_command_stays_when_it_leaves(process, tmp_path):
    process.stdin.write(command(tmp_path / "job"))
    while (event := next_event(process))["event"] == "progress":
        pass
    process.stdin.close()
    assert process.wait(60) == 0
    assert voxel_files.open_volume(event["reply"]["frames"][0]).grid.shape == (16, 16, 16)


def test_an_answer_goes_if_slicer_dies_before_it_has_read_it(process, tmp_path):
    process.stdin.write(command(tmp_path / "job"))
    while next_event(process)["event"] == "progress":
        pass
    assert list((tmp_path / "job").glob("result*"))
    process.stdin.close()
    process.stdout.close()
    assert process.wait(60) == 1 and disappears(tmp_path / "job")


def test_what_the_worker_cannot_remove_goes_after_it(tmp_path, monkeypatch):
    (folder := tmp_path / "Müller").mkdir()
    (folder / "0.raw").write_bytes(b"voxels")
    monkeypatch.setattr(leftovers.shutil, "rmtree", lambda *given, **named: None)
    leftovers.remove_on_leaving(str(folder))
    assert disappears(folder)


def test_lines_from_other_programs_are_not_messages():
    assert protocol.decode('{"event": "done"}') is None
    assert protocol.decode("no newline before" + protocol.encode({"a": "ü\n"}).decode()) == {"a": "ü\n"}


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        (SuperResolutionError("choose a region"), "choose a region"),
        (MemoryError(), "ran out of memory"),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), "ran out of memory"),
        (OSError(28, "No space left on device"), "disk is not full"),
        (ValueError("first\nsecond"), "(ValueError: first); please report it"),
    ],
)
def test_failures_are_one_line_with_advice(error, advice):
    assert advice in explain(error) and "\n" not in explain(error)
