import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from SuperResolutionLib.networks.loading import load_model
from Testing.programs import make_program

HERE = Path(__file__).resolve().parent
COMMAND = [sys.executable, HERE / "like_slicer.py", HERE.parents[1] / "train.py"]


@pytest.fixture(autouse=True)
def python_slicer(tmp_path_factory, monkeypatch):
    """A launcher that passes no signal on."""
    code = f"sys.exit(subprocess.call([sys.executable, '-u', {str(COMMAND[1])!r}, *sys.argv[1:]]))"
    launcher = make_program(tmp_path_factory.mktemp("bin") / "PythonSlicer", code)
    monkeypatch.setenv("PATH", str(launcher.parent), prepend=os.pathsep)


def slicer(*words, without=""):
    return subprocess.run(
        [*COMMAND, *words], capture_output=True, text=True, env=os.environ | {"WITHOUT": without}, timeout=600
    )


def test_it_trains_with_slicers_packages_alone(scans, untrained, tmp_path):
    done = slicer(scans, "-o", tmp_path, "--weights", untrained["any"], "--steps=1", "--batch-size=1", "--scale=2")
    assert done.returncode == 0, done.stderr
    assert load_model(tmp_path / "model.safetensors").config.any_ratio
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "cache",
        "checkpoint.pt",
        "log.csv",
        "model.safetensors",
        "run.json",
    ]


def test_a_cache_needs_no_imaging_library(cache, untrained, tmp_path):
    options = ["--weights", untrained["fixed"], "--steps=1"]
    done = slicer(cache, "-o", tmp_path, *options, without="simpleitk pydicom highdicom pillow nibabel tifffile")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("words", "without", "code", "says"),
    [
        (["--", "--help"], "", 0, "--minutes"),
        (["--steps", "many"], "", 2, "--steps"),
        (["--steps", "0"], "", 1, "steps must be a positive number"),
        ([], "torch", 1, "torch is not installed"),
    ],
)
def test_it_always_exits_with_the_right_code(scans, tmp_path, words, without, code, says):
    done = slicer(scans, "-o", tmp_path, *words, without=without)
    assert (done.returncode, says in done.stdout + done.stderr, "Traceback" in done.stderr) == (code, True, False)


@pytest.mark.parametrize("how", ["SIGINT", "SIGTERM", "killed"])
def test_stopping_the_application_stops_the_training(cache, untrained, tmp_path, how):
    if how != "killed" and sys.platform == "win32":
        pytest.skip("Windows cannot send a signal to one process")
    command = [*COMMAND, cache, "-o", tmp_path, "--weights", untrained["fixed"], "--minutes=3"]
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as application:
        assert application.stdout.readline(), "the child's output comes while it runs"
        children = application.children(recursive=True)
        application.kill() if how == "killed" else application.send_signal(getattr(signal, how))
        complaint = application.communicate(timeout=120)[1]
    assert (application.returncode == 130) == ("interrupted" in complaint) == (how != "killed")
    _, left = psutil.wait_procs(children, timeout=120)
    assert children and all(child.status() == psutil.STATUS_ZOMBIE for child in left)


def test_an_old_torch_gets_the_numpy_that_the_module_put_aside(tmp_path):
    (tmp_path / "torch-2.2.2.dist-info").mkdir()
    (tmp_path / "torch-2.2.2.dist-info/METADATA").write_text("Name: torch\nVersion: 2.2.2\n")
    (tmp_path / "superres-numpy1").mkdir()
    (tmp_path / "superres-numpy1/numpy.py").write_text("import os; os._exit(41)")
    script = (
        f"import runpy, sys, sysconfig; sys.path.insert(0, {str(tmp_path)!r}); "
        f"sysconfig.get_path = lambda name: {str(tmp_path)!r}; runpy.run_path({str(COMMAND[2])!r}, run_name='__main__')"
    )
    assert subprocess.run([sys.executable, "-c", script, "data", "-o", "run"], cwd=tmp_path).returncode == 41
