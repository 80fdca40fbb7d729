"""`Slicer --no-main-window --python-script train.py`."""

import os
import signal
import subprocess
import time

import psutil
import pytest

from SuperResolutionLib import io
from SuperResolutionLib.evaluation.phantom import make_phantom
from SuperResolutionLib.networks.loading import load_model
from Testing.desktop.application import ROOT, command, environment


@pytest.fixture
def start(tmp_path):
    for seed in range(3):
        io.write_volume(make_phantom((40, 44, 48), seed=seed), tmp_path / "scans" / f"{seed}.nrrd")

    def start(*words):
        script = ["--no-main-window", "--python-script", ROOT / "train.py", tmp_path / "scans", "-o", tmp_path / "run"]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return psutil.Popen(command(*script, *words), env=environment(), text=True, start_new_session=True, **pipes)

    return start


def test_it_trains(start, tmp_path):
    with start("--steps=1", "--batch-size=1", "--scale=2") as slicer:
        output = slicer.communicate(timeout=900)[0]
    assert slicer.returncode == 0 and "model.safetensors" in output, output
    assert any(parameter.any() for parameter in load_model(tmp_path / "run/model.safetensors").parameters())


@pytest.mark.parametrize(
    ("words", "code", "says"),
    [(["--", "--help"], 0, "--minutes"), (["--steps", "many"], 2, "--steps"), (["--steps", "0"], 1, "positive number")],
)
def test_output_and_exit_codes_come_through(start, words, code, says):
    with start(*words) as slicer:
        output = slicer.communicate(timeout=900)[0]
    assert (slicer.returncode, says in output) == (code, True), output


def test_ctrl_c_stops_the_training_and_leaves_no_process(start, tmp_path):
    with start("--minutes=3", "--batch-size=1", "--scale=2") as slicer:
        while not (tmp_path / "run/run.json").exists():
            assert slicer.poll() is None, slicer.stdout.read()
            time.sleep(0.1)
        family = slicer.children(recursive=True)
        os.killpg(slicer.pid, signal.SIGINT)  # as a terminal does
        output = slicer.communicate(timeout=900)[0]
    assert "superres: interrupted" in output, output
    assert slicer.returncode in (130, -signal.SIGINT)  # a shell reports 130 for both
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in psutil.wait_procs(family, timeout=120)[1])
