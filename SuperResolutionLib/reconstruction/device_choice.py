"""Which processor does the work, and why a graphics card that is present does not."""

from __future__ import annotations

import math
import platform
import warnings
from dataclasses import dataclass
from functools import cache

import torch

from ..errors import SuperResolutionError
from ..runtime.device import fast_dtype, first_line
from ..runtime.nvidia import query_cards
from . import device_trial

_STARTING_SECONDS = 2.3
"""For CUDA's context, its libraries' first calls and the trial, as measured on an H200."""
_passed_trial: set[str] = set()
_REINSTALL = "reinstall PyTorch with CUDA support (in Slicer, use the PyTorch Utils module; elsewhere, see pytorch.org)"


@dataclass(frozen=True)
class DeviceReport:
    """Plain data: `dataclasses.asdict` of it is JSON."""

    torch_version: str
    cuda_version: str | None
    """The CUDA that torch was built for; None for a build without it."""
    device: str
    """What 'auto' chooses: 'cpu', 'cuda' or 'mps'."""
    device_name: str
    precision: str
    """The name of `fast_dtype` on that device."""
    cpu_threads: int
    nvidia_cards: tuple[str, ...]
    """The cards that the driver lists, whether or not torch can use them."""
    unused_nvidia_card: bool
    problem: str | None
    """Why a graphics card that is present is not used."""
    fix: str | None


@dataclass(frozen=True)
class _Obstacle:
    problem: str
    fix: str
    hardware_present: bool = True


def choose_device(name: str = "auto", cpu_seconds: float = math.inf) -> tuple[torch.device, list[str]]:
    """The device for 'auto', 'cpu', 'cuda', 'cuda:N' or 'mps', and sentences for the user about it.

    'auto' falls back to the CPU, and stays there for work of so few `cpu_seconds` that starting a GPU would not pay.
    A GPU that was asked for by name and does not work is an error.
    """
    _check_numpy_bridge()
    if name == "cpu" or (name == "auto" and not _passed_trial - {"cpu"} and cpu_seconds < _STARTING_SECONDS):
        return torch.device("cpu"), []
    notes: list[str] = []
    for kind in ("cuda", "mps") if name == "auto" else (name,):
        obstacle = _obstacle(kind)
        if obstacle is None:
            return torch.device(kind), notes
        if name != "auto":
            raise SuperResolutionError(f"cannot use {kind}: {obstacle.problem}; {obstacle.fix}")
        if obstacle.hardware_present:
            notes.append(f"The graphics card is not used: {obstacle.problem}. To use it, {obstacle.fix}.")
    return torch.device("cpu"), notes


def describe_devices() -> DeviceReport:
    device, _ = choose_device()
    obstacles = [_obstacle(kind) for kind in ("cuda", "mps")] if device.type == "cpu" else []
    obstacle = next((found for found in obstacles if found and found.hardware_present), None)
    names = {"cpu": f"CPU ({torch.backends.cpu.get_cpu_capability()})", "mps": "Apple GPU"}
    return DeviceReport(
        torch_version=str(torch.__version__),
        cuda_version=torch.version.cuda,
        device=device.type,
        device_name=names.get(device.type) or torch.cuda.get_device_name(device),
        precision=str(fast_dtype(device)).removeprefix("torch."),
        cpu_threads=torch.get_num_threads(),
        nvidia_cards=_nvidia_cards(),
        unused_nvidia_card=bool(_nvidia_cards()) and device.type != "cuda",
        problem=obstacle.problem if obstacle else None,
        fix=obstacle.fix if obstacle else None,
    )


def _check_numpy_bridge() -> None:
    """Before 2.3, and on Windows before 2.4.1, torch imports beside numpy 2 but can exchange no array with it."""
    try:
        torch.zeros(1).numpy()
    except RuntimeError as error:
        raise SuperResolutionError(
            f'PyTorch {torch.__version__} cannot use the installed numpy; update PyTorch, or pip install "numpy<2"'
        ) from error


def _obstacle(kind: str) -> _Obstacle | None:
    if kind == "mps":
        if not torch.backends.mps.is_available():
            return _Obstacle("this PyTorch finds no Apple GPU", "choose the CPU", hardware_present=False)
        failure = _trial_failure("mps")
        return _apple_obstacle(f"a trial convolution failed ({failure})") if failure else None

    with warnings.catch_warnings(record=True) as complaints:  # torch gives its reason as a warning
        warnings.simplefilter("always")
        available = torch.cuda.is_available()
        if available and (torch.device(kind).index or 0) >= (count := torch.cuda.device_count()) > 0:
            return _Obstacle(f"PyTorch sees {count} card(s), numbered from 0", "choose one of those")
        failure = _trial_failure(kind) if available else None
    if available and not failure:
        return None
    if available:
        if "out of memory" in str(failure):
            return _Obstacle("the card's memory is full", "close the other programs that use the card")
        return _Obstacle(f"a trial convolution failed ({failure})", "install a PyTorch build that supports this card")
    if not _nvidia_cards():
        return _Obstacle("no NVIDIA card or driver was found", "choose the CPU", hardware_present=False)
    if torch.version.cuda is None:
        return _Obstacle(f"PyTorch {torch.__version__} was built without CUDA", _REINSTALL)
    reason = first_line(complaints[0].message) if complaints else "no card is visible to it"
    return _Obstacle(
        f"PyTorch, built for CUDA {torch.version.cuda}, cannot start the card ({reason})",
        "update the NVIDIA driver or install a PyTorch built for an older CUDA, and check CUDA_VISIBLE_DEVICES",
    )


def _apple_obstacle(problem: str) -> _Obstacle:
    """PyTorch for Intel processors ends at 2.2.2, which has no 3D convolution on the GPU."""
    if platform.machine() != "x86_64":
        return _Obstacle(problem, "update macOS and PyTorch")
    if "ARM64" in platform.version():  # an Apple chip, which runs Intel programs such as Slicer through Rosetta
        return _Obstacle(problem, "install PyTorch in a Python for Apple chips (in Slicer, choose it as Other Python)")
    return _Obstacle("PyTorch cannot use the GPU of an Intel Mac", "choose the CPU", hardware_present=False)


def _trial_failure(name: str) -> str | None:
    """A device is tried until it passes, and then no more in this process."""
    device = torch.device(name)
    try:
        if name not in _passed_trial and not device_trial.agrees_with_cpu(device, fast_dtype(device)):
            return "its result differs from the CPU's"
    except (RuntimeError, AssertionError, TypeError) as error:  # MPS refuses a number type with a TypeError
        return first_line(error)
    _passed_trial.add(name)
    return None


@cache
def _nvidia_cards() -> tuple[str, ...]:
    return tuple(line.strip() for line in query_cards("name").splitlines() if line.strip())
