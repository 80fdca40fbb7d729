"""Which build of torch suits this computer, and how much there is to download."""

from __future__ import annotations

import re
import sys
from dataclasses import dataclass

from SuperResolutionLib.runtime.nvidia import query_cards

_INDEX = "https://download.pytorch.org/whl/"


@dataclass(frozen=True)
class Build:
    cuda: str | None
    """The CUDA that it brings along, or None."""
    megabytes: int
    """Roughly, with the packages that it needs."""
    index: str | None = None
    """None for wherever pip is set to look."""

    @property
    def pip_options(self) -> list[str]:
        return ["--index-url", self.index] if self.index else []


@dataclass(frozen=True)
class _Cuda:
    version: str
    oldest_driver: int
    oldest_capability: float
    newest_capability: float


# From NVIDIA's release notes and the support matrix in PyTorch's RELEASE.md; the first that fits is taken.
_CUDAS = (_Cuda("13.0", 580, 7.5, float("inf")), _Cuda("12.6", 528, 5.0, 9.0), _Cuda("12.8", 570, 7.5, 12.0))
_CPU_MEGABYTES, _CUDA_MEGABYTES = 250, 3000


def ordinary_build() -> Build:
    """What a plain `pip install torch` gets."""
    return Build("13.0", _CUDA_MEGABYTES) if sys.platform == "linux" else Build(None, _CPU_MEGABYTES)


def fitting_build() -> Build:
    for driver, capability in _nvidia_cards()[:1]:  # the first is the one that torch would use
        for cuda in _CUDAS:
            if driver >= cuda.oldest_driver and cuda.oldest_capability <= capability <= cuda.newest_capability:
                return Build(cuda.version, _CUDA_MEGABYTES, _INDEX + "cu" + cuda.version.replace(".", ""))
    return Build(None, _CPU_MEGABYTES, _INDEX + "cpu") if ordinary_build().cuda else ordinary_build()


def installed_build_options(version: str) -> list[str]:
    """pip's options for packages that suit an installed torch, whose version names its build, as in 2.13.0+cu126."""
    build = version.partition("+")[2]
    return ["--index-url", _INDEX + build] if re.fullmatch(r"cpu|xpu|cu\d+|rocm[\d.]+", build) else []


def _nvidia_cards() -> list[tuple[int, float]]:
    """The driver's major version and the compute capability. A driver too old to tell is too old for torch."""
    listing = query_cards("driver_version", "compute_cap")
    return [(int(driver), float(level)) for driver, level in re.findall(r"(\d+)[\d.]*, (\d+\.\d+)", listing)]
