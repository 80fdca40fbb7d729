"""What the user asks for, as plain validated data. Importing this costs nothing, so bad options are refused at once."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

from .errors import SuperResolutionError

METHODS = ("auto", "mtvnet", "inr", "edge")
BASELINES = ("linear", "spline")
"""Plain interpolation onto the same grid, which can be asked for in place of a method."""
PROFILES = ("auto", "gaussian", "box", "sinc")
DEVICES = ("auto", "cpu", "cuda", "mps")
CONTENTS = ("auto", "scan", "labels")
INR_PRESETS = ("default", "paper")
INR_PARTS = ("basis", "coefficients", "sawtooth", "one-blob")
SHIPPED = "shipped"
"""In place of a weights file: the weights that come with the package."""
SHIPPED_WEIGHTS = Path(__file__).resolve().parent / "weights" / "compact.safetensors"


@dataclass(frozen=True)
class Request:
    """Survives `Request(**json.loads(json.dumps(dataclasses.asdict(request))))`. Single values stand for 1-tuples."""

    method: str = "auto"
    scale: float | tuple[float, ...] | None = None
    """One for all axes, or (i, j, k) of the first input."""
    spacing: tuple[float, ...] = ()
    """Output spacing in mm: none, one for all axes, or (i, j, k) of the first input."""
    profile: tuple[str, ...] = ("auto",)
    """One for all inputs, or one an input."""
    thickness: tuple[float, ...] = ()
    """Slice thickness in mm: none, one for all inputs, or one an input."""
    weights: str | None = None
    device: str = "auto"
    region: tuple[tuple[float, ...], ...] = ()
    """Points in LPS mm. The output is the part of the whole output that bounds them."""
    adapt_minutes: float = 0.0
    """Time for fine-tuning MTVNet on the scan itself."""
    exact: bool = False
    """Run MTVNet without the savings that change its output slightly."""
    inr_preset: str = "default"
    inr_without: tuple[str, ...] = ()
    """Parts of the field to leave out, for ablations."""
    uncertainty: bool = False
    """Whether the result comes with a map of each voxel's expected error."""
    content: str = "auto"
    """Whether the input is a 'scan' or a map of 'labels'; 'auto' goes by its voxels."""
    grid: tuple[float, ...] = ()
    """The output's, in place of a scale or a spacing: its size (i, j, k), then its 3 x 4 IJK-to-LPS matrix by rows."""
    keep_tilt: bool = False
    """Whether a sheared input, such as a CT with gantry tilt, gives a sheared result and not an upright one."""
    slice_correction: bool = True
    """Whether each slice's pose and gain are estimated. If not, only whole series are aligned."""
    sharpen_guides: bool = False
    """Whether each guide gets a sharp result of its own, aligned and on the output's grid."""

    def __post_init__(self) -> None:
        for name in ("spacing", "profile", "thickness", "inr_without", "grid"):
            object.__setattr__(self, name, _as_tuple(getattr(self, name)))
        object.__setattr__(self, "region", tuple(tuple(map(float, point)) for point in self.region))
        if len(scales := _as_tuple(self.scale)) not in (0, 1, 3):
            raise SuperResolutionError("scale takes one value or three (I,J,K)")
        object.__setattr__(self, "scale", scales[0] if len(scales) == 1 else scales or None)
        if self.weights is not None:
            object.__setattr__(self, "weights", str(self.weights))

        _check_choices("method", [self.method], METHODS + BASELINES)
        if not is_device(self.device):
            _check_choices("device", [self.device], DEVICES)
        _check_choices("profile", self.profile, PROFILES)
        _check_choices("content", [self.content], CONTENTS)
        _check_choices("INR preset", [self.inr_preset], INR_PRESETS)
        _check_choices("INR part", self.inr_without, INR_PARTS)
        _check_positive("scale", _as_tuple(self.scale))
        _check_positive("spacing", self.spacing)
        _check_positive("thickness", self.thickness)
        _check_positive("the time for adapting", [self.adapt_minutes] if self.adapt_minutes else [])
        if self.scale is not None and self.spacing:
            raise SuperResolutionError("give a scale or a spacing, not both")
        if self.grid and (self.scale is not None or self.spacing):
            raise SuperResolutionError("the grid of another volume sets the spacing; give no scale or spacing with it")
        if len(self.grid) not in (0, 15):
            raise SuperResolutionError("a grid is given by its size and its 3 x 4 matrix")
        if len(self.spacing) not in (0, 1, 3):
            raise SuperResolutionError("spacing takes one value or three (I,J,K)")
        if any(len(point) != 3 or not all(map(math.isfinite, point)) for point in self.region):
            raise SuperResolutionError("a region is given by points of three finite coordinates")
        if self.method not in ("auto", "mtvnet") and self.needs_mtvnet:
            raise SuperResolutionError(f"weights and adapting belong to the mtvnet method, not to {self.method}")
        if (other := "mtvnet" if self.needs_mtvnet else self.method) not in ("auto", "inr") and self.needs_inr:
            raise SuperResolutionError(f"INR presets and ablations belong to the inr method, not to {other}")
        if self.method in BASELINES:  # they show what the scan gives as it was stored
            object.__setattr__(self, "slice_correction", False)
        if self.weights == SHIPPED:
            object.__setattr__(self, "weights", None)
            object.__setattr__(self, "method", "mtvnet")
        if {"basis", "coefficients"} <= set(self.inr_without):
            raise SuperResolutionError("the field needs its basis or its coefficients; leave out only one")

    @property
    def needs_mtvnet(self) -> bool:
        return self.weights is not None or self.adapt_minutes > 0

    @property
    def needs_inr(self) -> bool:
        return self.inr_preset != "default" or bool(self.inr_without)

    @property
    def guide_profile(self) -> str:
        """A profile that is given once holds for the guides too."""
        return self.profile[0] if len(self.profile) == 1 else "auto"

    def method_for(self, input_count: int) -> str:
        """The method's name, or 'auto' if the choice is open. It refuses options that do not suit that many inputs."""
        self.profiles_for(input_count)
        self.thicknesses_for(input_count)
        if input_count > 1 and self.adapt_minutes:
            raise SuperResolutionError("MTVNet adapts to one scan at a time; merge several without adapting")
        if input_count > 1 and self.method in BASELINES:
            raise SuperResolutionError(f"{self.method} interpolation takes one scan; merge several by another method")
        if self.method != "auto":
            return self.method
        return "mtvnet" if self.needs_mtvnet else "inr" if self.needs_inr else "auto"

    def profiles_for(self, input_count: int) -> tuple[str, ...]:
        return _one_an_input("profile", self.profile or ("auto",), input_count)

    def thicknesses_for(self, input_count: int) -> tuple[float | None, ...]:
        return _one_an_input("thickness", self.thickness or (None,), input_count)


def is_device(name: str) -> bool:
    """One of `DEVICES`, or 'cuda:N' for one of several cards."""
    return name in DEVICES or bool(re.fullmatch("cuda:[0-9]+", str(name)))


def _as_tuple(value: Any) -> tuple:
    values = () if value is None else (value,) if isinstance(value, str | Real) else value
    return tuple(float(item) if isinstance(item, Real) else item for item in values)


def _one_an_input(name: str, values: tuple, count: int) -> tuple:
    if len(values) not in (1, count):
        raise SuperResolutionError(f"{name} is given {len(values)} times for {count} input(s); give one, or one each")
    return values * count if len(values) == 1 else values


def _check_choices(name: str, values: Iterable[str], choices: tuple[str, ...]) -> None:
    for value in values:
        if value not in choices:
            raise SuperResolutionError(f"unknown {name} {value!r}; choose from {', '.join(choices)}")


def _check_positive(name: str, values: Iterable[float]) -> None:
    for value in values:
        if not (isinstance(value, int | float) and math.isfinite(value) and value > 0):
            raise SuperResolutionError(f"{name} must be a positive number, not {value!r}")
