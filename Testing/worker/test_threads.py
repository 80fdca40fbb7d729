"""How long waiting threads spin, as OpenMP itself reports it. `benchmarks/busy.py` measures what that is worth."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from SuperResolutionLib.runtime import threads
from SuperResolutionLib.worker import protocol

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="asks GNU's OpenMP")
ROOT = Path(__file__).parents[2]
COMMAND_LINE = "from SuperResolutionLib.cli.main import main; main(['doctor'])"


def start(code, **settings):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "GOMP_", "KMP_"))}
    settings |= {"OMP_DISPLAY_ENV": "VERBOSE", protocol.PATHS_VARIABLE: json.dumps([str(ROOT)])}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-c", code], env=inherited | settings, cwd=ROOT, **pipes)


def spin_counts(process):
    return set(map(int, re.findall(rb"GOMP_SPINCOUNT = '(\d+)'", process.communicate(timeout=120)[1])))


def test_the_command_lines_threads_spin_briefly():
    assert spin_counts(start(COMMAND_LINE)) == {3000}


def test_so_do_the_workers():
    worker = start(protocol.BOOTSTRAP)
    worker.stdin.write(protocol.encode({"task": "devices", "folder": "", "arguments": {}}))
    worker.stdin.flush()
    assert [protocol.decode(worker.stdout.readline().decode())["event"] for _ in range(2)] == ["ready", "done"]
    assert spin_counts(worker) == {3000}


def test_the_users_own_setting_stands():
    assert spin_counts(start(COMMAND_LINE, OMP_WAIT_POLICY="PASSIVE")) == {0}


def test_a_caller_in_python_has_a_second_team_of_threads_only_during_the_call():
    code = """
import os, time, numpy as np, psutil, scipy.linalg, scipy.ndimage, SimpleITK, torch
torch.set_num_threads(3); torch.ones(2**20).sum()
state = lambda: (dict(os.environ), torch.get_num_threads(), psutil.Process().num_threads())
before, during = state(), []
from SuperResolutionLib import load_model, super_resolve
assert state() == before
scan = np.random.default_rng(0).random((16, 16, 4))
super_resolve(scan, input_spacing=(1, 1, 4), method="edge", progress=lambda *_: during.append(state()))
deadline = time.monotonic() + 20
while state() != before and time.monotonic() < deadline:
    time.sleep(0.01)
print(during[0][2] - before[2], state() == before)
"""
    output, errors = start(code).communicate(timeout=120)
    assert output.split() == [b"3", b"True"], errors


@pytest.mark.parametrize(("niceness", "expected"), [(19, [1, 3, 1, 4]), (0, [4, 4, 4, 4])])
def test_a_worker_of_low_priority_takes_only_the_cores_that_are_free(monkeypatch, niceness, expected):
    counts, clock = [4], SimpleNamespace(now=0.0, unclaimed=0.0)
    torch = SimpleNamespace(get_num_threads=lambda: counts[-1], set_num_threads=counts.append)
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(os, "nice", lambda increment: niceness)
    monkeypatch.setattr(threads, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(threads, "_unclaimed_seconds", lambda: clock.unclaimed)
    cores, chosen = threads.FreeCores(), []
    for free in (1.1, 2.9, 0.0, 8.0):  # the last has more than torch was set to use
        clock.now, clock.unclaimed = clock.now + 1, clock.unclaimed + free
        cores.adjust()
        chosen.append(counts[-1])
    assert chosen == expected
    assert os.environ == ({"OPENBLAS_NUM_THREADS": "1"} if niceness else {})
