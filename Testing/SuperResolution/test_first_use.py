"""Installing, the device, and another Python. pip and the NVIDIA driver are stand-ins: nothing is downloaded."""

import json
import os
import re
import subprocess
import sys
import venv
from types import SimpleNamespace

import psutil
import pytest
import slicer

from SuperResolutionLib.worker import old_numpy
from Testing.host import scene
from Testing.programs import make_program

INDEX = "https://download.pytorch.org/whl/"
TORCH, READERS = ["torch>=2.2", "torchvision"], ["nibabel", "tifffile", "imagecodecs"]


@pytest.fixture
def nvidia(monkeypatch, tmp_path):
    """Sets what nvidia-smi says. Until then, it finds no card."""

    def install(listing, code=0):
        make_program(tmp_path / "nvidia-smi", f"print({listing!r}); sys.exit({code})")

    install("No devices were found", 6)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    return install


@pytest.fixture
def versions(host, gui, worker, nvidia, monkeypatch, tmp_path):
    """What Slicer's Python seems to have. The stand-in for pip adds to it."""
    versions = {"numpy": (2, 4, 6)}
    system = SimpleNamespace(platform="linux")  # wherever the tests run, until one says otherwise
    monkeypatch.setattr(gui.torch_build, "sys", system)

    def pip(arguments):
        for name in (found[0] for word in arguments if (found := re.match(r"[a-z]+(?=[<>=]|$)", word))):
            if arguments[0] == "--target":
                (old_numpy.folder() / name).mkdir(parents=True, exist_ok=True)
            else:
                versions.setdefault(name, (2, 2, 2) if system.platform == "darwin" else (2, 13, 0))

    def full_version(name):
        return ".".join(map(str, versions[name])) + "+cu126" * (name == "torch")

    host.on_pip = pip
    monkeypatch.setattr(old_numpy, "installed_version", versions.get)
    monkeypatch.setattr(old_numpy, "folder", lambda: tmp_path / "numpy1")
    monkeypatch.setattr(gui.install, "metadata", SimpleNamespace(version=full_version))
    slicer.app.userSettings().setValue(gui.install.OFFERED_KEY, "")
    yield versions
    slicer.app.userSettings().setValue(gui.install.OFFERED_KEY, "yes")


def fail(arguments):
    raise subprocess.CalledProcessError(1, "pip")


def test_apply_asks_once_installs_and_goes_on(user, host, head, versions):
    user.click("testPythonButton")
    assert "once PyTorch is installed" in user.reads("deviceLabel") and not host.questions
    install, apply_was_usable = host.on_pip, []
    host.on_pip = lambda arguments: (apply_was_usable.append(user.can_use("applyButton")), install(arguments))
    user.run("applyButton")
    user.run("applyButton")
    assert len(host.questions) == 1 and "torch, safetensors" in host.questions[0]
    assert host.pip_calls == [[*TORCH, "--index-url", INDEX + "cpu"], ["safetensors"], [*READERS, "numpy==2.4.6"]]
    assert apply_was_usable == [False] * 3
    host.run_until(lambda: user.panel.logic.devices)
    assert user.reads("deviceLabel") in ("the CPU", user.panel.logic.devices["device_name"])


def test_the_pytorch_extension_installs_torch_where_it_is_present(user, host, versions, monkeypatch):
    calls = []

    class PyTorchUtilsLogic:
        """SlicerPyTorch, PyTorchUtils/PyTorchUtils.py"""

        def installTorch(self, askConfirmation=False, forceComputationBackend=None, torchVersionRequirement=None):
            calls.append((askConfirmation, torchVersionRequirement))
            versions.update(torch=(2, 13, 0), torchvision=(0, 28, 0))

    monkeypatch.setitem(sys.modules, "PyTorchUtils", SimpleNamespace(PyTorchUtilsLogic=PyTorchUtilsLogic))
    monkeypatch.setattr(slicer.modules, "pytorchutils", object(), raising=False)
    user.panel.logic.install_packages()
    assert calls == [(False, ">=2.2")] and host.pip_calls == [["safetensors"], [*READERS, "numpy==2.4.6"]]
    (question,) = host.questions
    assert "PyTorch extension" in question


@pytest.mark.parametrize("outcome", ["installed", "declined", "failed"])
def test_a_torch_without_torchvision_gets_its_own_once_and_the_job_runs_anyway(user, host, head, versions, outcome):
    versions.update(dict.fromkeys(("torch", "safetensors", *READERS), (2, 12, 1)))
    host.accepts, host.on_pip = outcome != "declined", fail if outcome == "failed" else host.on_pip
    user.pick("methodBox", "Edge")
    user.run("applyButton")
    user.run("applyButton")
    (question,) = host.questions
    assert "torchvision" in question
    assert host.pip_calls == [["torchvision", "torch==2.12.1+cu126", "--index-url", INDEX + "cu126"]] * host.accepts


def test_declining_installs_and_starts_nothing(user, host, head, versions):
    host.accepts = False
    user.click("applyButton")
    assert not host.pip_calls and not user.panel.busy
    assert "nothing was installed" in user.reads("statusLabel")


def test_a_failed_installation_says_what_to_check_until_it_is_tried_again(user, host, head, versions):
    install, host.on_pip = host.on_pip, fail
    user.click("applyButton")
    assert "check the network" in user.reads("failureLabel")
    assert user.can_use("applyButton") and scene.volume_names() == ["Head"]
    read_meanwhile = []
    host.on_pip = lambda arguments: (read_meanwhile.append(user.reads("failureLabel")), install(arguments))
    user.run("applyButton")
    assert read_meanwhile == [""] * 3


@pytest.mark.parametrize(
    ("platform", "card", "build", "size"),
    [
        ("linux", None, "cpu", "250 MB"),
        ("linux", "590.48.01, 12.0", "cu130", "3 GB"),
        ("linux", "550.54.14, 8.6", "cu126", "3 GB"),  # a driver from before CUDA 13
        ("linux", "580.95.05, 6.1", "cu126", "3 GB"),  # a card that CUDA 13 dropped
        ("linux", "570.86.10, 12.0", "cu128", "3 GB"),  # a card too new for the one, on a driver too old for the other
        ("linux", "470.256.02, 3.5", "cpu", "250 MB"),
        ("win32", "581.57, 8.9", "cu130", "3 GB"),
        ("win32", None, None, "250 MB"),
    ],
)
def test_the_build_fits_the_computer_and_its_size_is_told_first(
    user, host, gui, versions, nvidia, platform, card, build, size
):
    if card:
        nvidia(card)
    gui.torch_build.sys.platform = platform
    user.panel.logic.install_packages()
    assert host.pip_calls[0] == [*TORCH, *(["--index-url", INDEX + build] if build else [])]
    (question,) = host.questions
    assert f"about {size} to download" in question


def test_a_network_that_reaches_only_its_mirror_is_offered_that_build_with_its_size(user, host, versions):
    install = host.on_pip
    host.on_pip = lambda arguments: (fail if "--index-url" in arguments else install)(arguments)
    user.panel.logic.install_packages()
    assert host.pip_calls[1:3] == [TORCH, ["safetensors"]]
    assert "250 MB" in host.questions[0] and "3 GB" in host.questions[1]


def test_on_macos_only_the_worker_gets_the_old_numpy(user, host, gui, versions):
    gui.torch_build.sys.platform = "darwin"
    user.panel.logic.install_packages()
    folder = str(old_numpy.folder())
    apart = ["--target", folder, "numpy<2"]
    assert host.pip_calls == [TORCH, ["safetensors<0.8"], apart, [*READERS, "numpy==2.4.6"], [*apart, *READERS]]
    assert len(host.questions) == 1
    assert gui.interpreter.current_launch().paths[0] == folder
    assert gui.install.missing_packages() == []


@pytest.mark.parametrize(
    ("platform", "torch", "needed"),
    [("win32", (2, 3, 1), True), ("win32", (2, 4, 0), True), ("win32", (2, 4, 1), False), ("linux", (2, 3, 0), False)],
)
def test_windows_needs_the_old_numpy_for_longer(user, gui, versions, monkeypatch, platform, torch, needed):
    versions.update(torch=torch, safetensors=(0, 7, 0))
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        assert gui.install.missing_packages() == ["numpy<2"] * needed


def test_an_unused_nvidia_card_is_explained_and_the_fix_offered(user, host, worker, versions, nvidia, monkeypatch):
    versions.update(torch=(2, 13, 0), torchvision=(0, 28, 0), safetensors=(0, 8, 0))
    nvidia("470.256.02, 8.6")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    worker.release()
    user.click("testPythonButton")
    host.run_until(lambda: user.panel.logic.devices)
    assert user.reads("deviceLabel") == "the CPU"
    assert "graphics card is not used: PyTorch" in user.reads("cardLabel")

    user.click("fixCardButton")
    assert "update the NVIDIA driver" in user.reads("failureLabel") and not host.pip_calls

    nvidia("580.95.05, 8.6")
    monkeypatch.delitem(sys.modules, "torch", raising=False)  # other tests bring it into this process
    user.click("fixCardButton")
    packages, source = ["torch>=2.2", "torchvision"], ["--index-url", INDEX + "cu130"]
    assert host.pip_calls == [[*packages, "--force-reinstall", "--no-deps", *source], [*packages, *source]]
    assert "3 GB" in host.questions[0] and not worker.is_running


def test_emptying_the_other_python_returns_to_slicers(user, gui):
    user.type("pythonEdit", sys.executable)
    assert not gui.interpreter.current_launch().is_slicers
    user.type("pythonEdit", "")
    assert gui.interpreter.current_launch().is_slicers


def test_another_python_runs_the_job_outside_slicers_environment(user, host, head, worker, versions, tmp_path):
    code = "print('Activating...', flush=True); sys.exit(subprocess.call([sys.executable, *sys.argv[1:]]))"
    python = make_program(tmp_path / "my pythön", code)
    user.type("pythonEdit", python)
    user.run("applyButton")
    assert not host.questions
    assert not {"STARTED_BY_LAUNCHER", "SET_BY_SLICER"} & set(psutil.Process(worker.greeting["pid"]).environ())
    assert "Activating..." in user.log()
    parameters = user.panel.logic.getParameterNode()
    assert "pyth" not in json.dumps([parameters.GetParameter(name) for name in parameters.GetParameterNames()])


def test_a_python_that_cannot_do_the_job_is_named(user, head, tmp_path):
    user.type("pythonEdit", tmp_path / "nowhere")
    user.click("applyButton")
    user.wait()
    assert "nowhere could not start the worker" in user.reads("failureLabel")

    venv.create(tmp_path / "bare", symlinks=sys.platform != "win32")
    user.type("pythonEdit", tmp_path / "bare" / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python"))
    user.click("applyButton")
    user.wait()
    assert f"numpy is not installed for {tmp_path / 'bare'}" in user.reads("failureLabel")
    assert "ModuleNotFoundError" in user.log()
