"""Imitations of what GPUs, Windows, macOS and clusters do. None of this shows that a job runs there."""

import errno
import os
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

from SuperResolutionLib import io
from SuperResolutionLib.cli.main import main
from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.networks.mtvnet import runner
from SuperResolutionLib.networks.mtvnet.config import preset
from SuperResolutionLib.reconstruction import device_choice as device
from SuperResolutionLib.reconstruction import device_trial
from SuperResolutionLib.runtime import atomic, memory
from SuperResolutionLib.training import cube_examples, process_group

GIB = 2**30
ROOT = Path(__file__).resolve().parents[1]


def test_free_gpu_memory_is_asked_for_as_torch_2_2_demands(monkeypatch):
    def mem_get_info(device=None):
        torch.cuda._utils._get_device_index(0 if device is None else device)
        return 1000, 2000

    monkeypatch.setattr(torch.cuda, "mem_get_info", mem_get_info)
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: 30)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda device: 10)
    monkeypatch.setattr(torch, "tensor", Mock())
    assert runner.free_bytes(torch.device("cuda")) == 1020
    assert cube_examples.CubeExamples([], preset("L1", 2), None, 0, torch.device("cuda"))._room == 200


@pytest.mark.parametrize("fault", [None, "convolution", "blend"])
def test_the_trial_sees_a_scrambled_memory_layout_but_allows_half_precision(monkeypatch, fault):
    device_trial._on_cpu()
    convolve, add = torch.mkldnn_convolution, torch.Tensor.addcmul_

    def as_if_contiguous(tensor):
        return tensor.as_strided(tensor.shape, tensor.contiguous().stride())

    if fault == "convolution":
        monkeypatch.setattr(
            torch, "mkldnn_convolution", lambda x, w, *rest, **named: convolve(x, as_if_contiguous(w), *rest, **named)
        )
    if fault == "blend":
        monkeypatch.setattr(torch.Tensor, "addcmul_", lambda sums, *terms: add(sums.contiguous(), *terms))
    assert device_trial.agrees_with_cpu(torch.device("cpu"), torch.bfloat16) == (fault is None)


@pytest.mark.parametrize(
    ("machine", "kernel", "advice"),
    [
        ("arm64", "RELEASE_ARM64_T6000", "update"),
        ("x86_64", "RELEASE_ARM64_T6000", "Other Python"),
        ("x86_64", "RELEASE_X86_64", None),
    ],
)
def test_a_mac_gets_advice_that_it_can_follow(monkeypatch, machine, kernel, advice):
    monkeypatch.setattr(device, "platform", Mock(machine=lambda: machine, version=lambda: kernel))
    monkeypatch.setattr(device, "_nvidia_cards", tuple)
    monkeypatch.setattr(torch.cuda, "is_available", bool)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(device_trial, "agrees_with_cpu", lambda *given: False)
    chosen, notes = device.choose_device()
    assert (chosen.type, [advice in note for note in notes]) == ("cpu", [True] if advice else [])


def test_doctor_fails_when_torch_cannot_use_numpy(monkeypatch, capsys):
    monkeypatch.setattr(torch.Tensor, "numpy", Mock(side_effect=RuntimeError("Numpy is not available")))
    assert main(["doctor"]) == 1
    assert 'pip install "numpy<2"' in capsys.readouterr().out


def test_doctor_prints_any_path_to_a_stream_of_any_encoding():
    script = (
        "import sys; from pathlib import Path; from SuperResolutionLib import request; "
        "request.SHIPPED_WEIGHTS = Path('\\u0141ukasz', 'lost'); "
        "from SuperResolutionLib.cli.main import main; sys.exit(main(['doctor']))"
    )
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=environment, capture_output=True)
    assert (done.returncode, b"?ukasz" in done.stdout, b"Traceback" in done.stderr) == (1, True, False)


@pytest.fixture
def torchrun(monkeypatch):
    """The second of two processes; gives the list of what it does with its GPUs."""
    calls = []
    monkeypatch.setattr(os, "environ", os.environ | {"WORLD_SIZE": "2", "LOCAL_RANK": "1"})
    monkeypatch.setattr(process_group, "distributed", Mock())
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", calls.append)
    monkeypatch.setattr(device, "_trial_failure", lambda name: calls.append("trial"))
    return calls


def test_each_process_tries_its_own_card_and_none_falls_back_alone(torchrun, monkeypatch):
    with process_group.join_process_group("auto") as joined:
        assert (joined.device, torchrun) == (torch.device("cuda", 1), [1, "trial"])
    monkeypatch.setattr(device, "_trial_failure", lambda name: "CUDA out of memory")
    with pytest.raises(SuperResolutionError, match="memory is full"), process_group.join_process_group("auto"):
        pass


def test_several_processes_are_not_sent_to_one_card(torchrun, capsys, tmp_path):
    assert main(["train", str(tmp_path), "-o", str(tmp_path / "run"), "--device", "cuda:1"]) == 1
    assert "CUDA_VISIBLE_DEVICES" in capsys.readouterr().err and not torchrun


def test_several_processes_on_a_mac_use_the_cpu(torchrun, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", bool)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    with process_group.join_process_group("auto") as joined:
        assert joined.device.type == "cpu" and "Apple GPU" in joined.notes[0]


@pytest.mark.skipif(sys.platform != "linux", reason="describes Linux")
@pytest.mark.parametrize(
    ("files", "room"),
    [
        ({"self/cgroup": "0::/job/step", "job/step/memory.max": "max"}, 64),
        ({"memory.max": 8 * GIB}, 8),
        (
            {
                "self/cgroup": "0::/job/step",
                "job/step/memory.max": "max",
                "job/memory.max": 8 * GIB,
                "job/memory.current": 5 * GIB,
                "job/memory.stat": f"anon {2 * GIB}\ninactive_file {2 * GIB}\nactive_file {GIB}",
            },
            6,
        ),
        (
            {
                "self/cgroup": "5:cpu,cpuacct:/other\n4:memory:/slurm/job_7\n0::/",
                "memory/slurm/job_7/memory.limit_in_bytes": 4 * GIB,
                "memory/slurm/job_7/memory.usage_in_bytes": GIB,
                "memory/memory.limit_in_bytes": 2**63 - 4096,
            },
            3,
        ),
        ({"self/cgroup": "4:memory:/docker/abc", "memory/memory.limit_in_bytes": 2 * GIB}, 2),
        (
            {"self/limits": f"Max address space   {7 * GIB}  unlimited  bytes", "self/status": f"VmSize:\t {2**21} kB"},
            5,
        ),
    ],
    ids=["no limit", "container", "SLURM, version 2", "SLURM, version 1", "container, version 1", "ulimit"],
)
def test_a_schedulers_memory_limit_counts(tmp_path, monkeypatch, files, room):
    for name, content in {"meminfo": f"MemTotal: 1 kB\nMemAvailable:  {64 * 2**20} kB", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(memory, "_PROC", tmp_path)
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    assert memory.available_bytes() == room * GIB


def test_outputs_are_built_in_a_folder_with_ordinary_permissions(tmp_path):
    """On Windows, Python turns the mode 0o700 into a private access list, which a file keeps when it is moved."""
    (tmp_path / "ordinary").mkdir()
    with atomic.atomic_path(tmp_path / "a") as partial:
        partial.touch()
        assert partial.parent.stat().st_mode == (tmp_path / "ordinary").stat().st_mode


def test_a_folder_that_cannot_be_written_is_tried_once(tmp_path, monkeypatch):
    """On Windows, tempfile would try two billion names."""
    refusal = Mock(side_effect=PermissionError(errno.EACCES, "Access is denied"))
    monkeypatch.setattr(Path, "mkdir", refusal)
    monkeypatch.setattr(tempfile, "_get_candidate_names", Mock(side_effect=AssertionError))
    with pytest.raises(SuperResolutionError, match="Access is denied"):
        io.check_destination(tmp_path / "a.nii")
    assert refusal.call_count == 1


@pytest.mark.parametrize(("refusals", "content"), [(2, "new"), (99, "old")])
def test_a_file_that_a_scanner_holds_open_is_waited_for(tmp_path, monkeypatch, refusals, content):
    held, rename = PermissionError(errno.EACCES, "in use"), Path.replace
    held.winerror = 32
    outcomes = Mock(side_effect=[held] * refusals + [None])
    monkeypatch.setattr(Path, "replace", lambda old, new: outcomes() or rename(old, new))
    monkeypatch.setattr(atomic, "time", Mock())
    (path := tmp_path / "a").write_text("old")
    with pytest.raises(PermissionError) if content == "old" else nullcontext(), atomic.atomic_path(path) as partial:
        partial.write_text("new")
    assert (path.read_text(), list(tmp_path.iterdir())) == (content, [path])
