"""Installing, the device, and another Python. pip and the PyTorch extension are stand-ins: nothing is downloaded."""

import json
import shlex
import subprocess
import sys
import venv
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace

import psutil
import pytest

from Testing.host import scene


@pytest.fixture
def versions(host, gui, worker, monkeypatch):
    """What Slicer's Python seems to have. The stand-in for pip adds to it."""
    versions = {"numpy": (2, 4)}

    def pip(arguments):
        if arguments[0] == "--target":
            (gui.interpreter.old_numpy_folder() / "numpy").mkdir(parents=True)
        else:
            versions[arguments[0].split(">")[0]] = (2, 2) if sys.platform == "darwin" else (2, 13)

    host.on_pip = pip
    monkeypatch.setattr(gui.interpreter, "installed_version", versions.get)
    return versions


@pytest.fixture
def pytorch_extension(monkeypatch, versions):
    """The calls that PyTorchUtilsLogic got (SlicerPyTorch, PyTorchUtils.py)."""
    calls = []

    def install_torch(askConfirmation=False, forceComputationBackend=None, torchVersionRequirement=None):
        calls.append(("install", askConfirmation, torchVersionRequirement))
        versions["torch"] = (2, 13)

    module = ModuleType("PyTorchUtils")
    module.__spec__ = ModuleSpec(module.__name__, None)
    logic = SimpleNamespace(installTorch=install_torch, uninstallTorch=lambda: calls.append(("uninstall",)))
    module.PyTorchUtilsLogic = lambda: logic
    monkeypatch.setitem(sys.modules, module.__name__, module)
    return calls


def test_apply_asks_once_installs_and_goes_on(user, host, head, versions):
    user.click("testPythonButton")
    assert "once PyTorch is installed" in user.reads("deviceLabel") and not host.questions
    install, apply_was_usable = host.on_pip, []
    host.on_pip = lambda arguments: (apply_was_usable.append(user.can_use("applyButton")), install(arguments))
    user.run("applyButton")
    user.run("applyButton")
    assert len(host.questions) == 1 and "torch, safetensors" in host.questions[0]
    assert host.pip_calls == [["torch>=2.2"], ["safetensors"]]
    assert apply_was_usable == [False, False]
    host.run_until(lambda: user.panel.logic.devices)
    assert user.reads("deviceLabel") in ("the CPU", user.panel.logic.devices["device_name"])


def test_declining_installs_and_starts_nothing(user, host, head, versions):
    host.accepts = False
    user.click("applyButton")
    assert not host.pip_calls and not user.panel.busy
    assert "nothing was installed" in user.reads("statusLabel")


def test_a_failed_installation_says_what_to_check(user, host, head, versions):
    def fail(arguments):
        raise subprocess.CalledProcessError(1, "pip")

    host.on_pip = fail
    user.click("applyButton")
    assert "check the network" in user.reads("failureLabel")
    assert user.can_use("applyButton") and scene.volume_names() == ["Head"]


def test_the_pytorch_extension_installs_torch_when_it_is_there(user, host, head, pytorch_extension):
    user.click("applyButton")
    assert user.panel.busy
    assert pytorch_extension == [("install", False, ">=2.2")] and host.pip_calls == [["safetensors"]]
    assert len(host.questions) == 1


def test_on_macos_only_the_worker_gets_the_old_numpy(user, host, gui, pytorch_extension, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        user.panel.logic.install_packages()
    folder = str(gui.interpreter.old_numpy_folder())
    assert host.pip_calls == [["torch>=2.2"], ["safetensors"], ["--target", folder, "numpy<2"]]
    assert len(host.questions) == 1 and not pytorch_extension
    assert gui.interpreter.current_launch().paths[0] == folder
    assert gui.install.missing_packages() == []


def test_an_unused_nvidia_card_is_explained_and_the_fix_offered(user, host, worker, tmp_path, monkeypatch, request):
    driver = tmp_path / "nvidia-smi"
    driver.write_text("#!/bin/sh\necho NVIDIA GeForce RTX 4060\n")
    driver.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    worker.release()
    user.click("testPythonButton")
    host.run_until(lambda: user.panel.logic.devices)
    assert user.reads("deviceLabel") == "the CPU"
    assert "graphics card is not used: PyTorch" in user.reads("cardLabel")

    user.click("fixCardButton")
    assert host.requested_extensions == ["PyTorch"]

    calls = request.getfixturevalue("pytorch_extension")
    monkeypatch.delitem(sys.modules, "torch", raising=False)  # other tests bring it into this process
    user.click("fixCardButton")
    assert calls == [("uninstall",), ("install", False, ">=2.2")] and not worker.is_running


def test_another_python_runs_the_job_outside_slicers_environment(user, host, head, worker, versions, tmp_path):
    python = tmp_path / "my pythön"
    python.write_text(f'#!/bin/sh\necho "Activating..."\nexec {shlex.quote(sys.executable)} "$@"\n', encoding="utf-8")
    python.chmod(0o755)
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

    venv.create(tmp_path / "bare", symlinks=True)
    user.type("pythonEdit", tmp_path / "bare/bin/python")
    user.click("applyButton")
    user.wait()
    assert f"numpy is not installed for {tmp_path / 'bare'}" in user.reads("failureLabel")
    assert "ModuleNotFoundError" in user.log()
