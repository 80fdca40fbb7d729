import json
from dataclasses import asdict

import pytest
import torch

from SuperResolutionLib.cli.main import main
from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.networks import weights_file
from SuperResolutionLib.reconstruction import device_choice as device
from SuperResolutionLib.runtime.device import is_out_of_memory


@pytest.fixture
def computer(monkeypatch):
    """Describes a computer with no Apple GPU."""

    def describe(cards=(), cuda_build=None, cuda_starts=False):
        monkeypatch.setattr(device, "_nvidia_cards", lambda: cards)
        monkeypatch.setattr(torch.version, "cuda", cuda_build)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda_starts)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)

    return describe


def test_without_a_card_the_cpu_is_used_quietly(computer):
    computer()
    assert device.choose_device("auto") == (torch.device("cpu"), [])
    report = json.loads(json.dumps(asdict(device.describe_devices())))
    assert (report["device"], report["unused_nvidia_card"], report["problem"]) == ("cpu", False, None)


@pytest.mark.parametrize("name", ["cuda", "mps"])
def test_a_missing_gpu_that_was_asked_for_is_an_error(computer, name):
    computer()
    with pytest.raises(SuperResolutionError, match=f"cannot use {name}"):
        device.choose_device(name)


@pytest.mark.parametrize(("build", "problem", "fix"), [(None, "without CUDA", "reinstall"), ("13.0", "13.0", "driver")])
def test_an_unused_card_is_explained(computer, capsys, build, problem, fix):
    computer(["GeForce RTX 3060"], build)
    chosen, (note,) = device.choose_device("auto")
    report = device.describe_devices()
    assert chosen.type == "cpu" and problem in note
    assert report.unused_nvidia_card and problem in report.problem and fix in report.fix
    main(["doctor"])
    printed = capsys.readouterr().out
    assert "RTX 3060" in printed and report.problem in printed and report.fix in printed


@pytest.mark.skipif(torch.cuda.is_available(), reason="the trial would pass")
def test_a_card_that_is_listed_but_cannot_compute_is_not_trusted(computer):
    computer(["GeForce GT 710"], "12.8", cuda_starts=True)
    chosen, (note,) = device.choose_device("auto")
    assert chosen.type == "cpu" and "trial convolution failed" in note


def test_a_working_device_passes_the_trial():
    assert device._trial_failure("cpu") is None


def test_running_out_of_memory_is_told_from_other_failures():
    with pytest.raises(RuntimeError) as caught:
        torch.empty(2**60, dtype=torch.uint8)
    assert is_out_of_memory(caught.value) and not is_out_of_memory(RuntimeError("shape mismatch"))


def test_doctor_fails_when_the_built_in_weights_are_missing(capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(weights_file, "SHIPPED_WEIGHTS", tmp_path / "gone.safetensors")
    assert main(["doctor", "--json"]) == 1
    assert "gone.safetensors" in json.loads(capsys.readouterr().out)["fault"]
