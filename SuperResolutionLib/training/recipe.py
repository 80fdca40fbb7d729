"""How a network is trained, as plain validated data. A recipe file is TOML with these fields as its keys."""

from __future__ import annotations

import math
import tomllib
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import SuperResolutionError
from ..request import PROFILES, SHIPPED

if TYPE_CHECKING:
    from ..networks.metadata import AnyConfig

PRESETS = ("compact", "L1", "L2", "L3")
CHOICES = {
    "preset": PRESETS,
    "profile": tuple(name for name in PROFILES if name != "auto"),
    "schedule": ("halving", "cosine"),
    "loss": ("l1", "relative", "local", "bounded"),
    "optimiser": ("adam", "muon"),
    "precision": ("auto", "float32", "bfloat16", "float16"),
}
PAPER_STEPS = 100_000
COMPACT_STEPS = 20_000

_COMPACT = {"batch_size": 8, "schedule": "cosine", "loss": "local", "optimiser": "muon", "clip": 1.0}
_MUON_RATE = 0.0015
_FINE_TUNING_SLOWDOWN = 4
_TYPES = {"int": int, "float": int | float, "str": str, "bool": bool}
_POSITIVE = ("steps", "minutes", "batch_size", "accumulate", "learning_rate", "clip", "checkpoint_steps")


@dataclass(frozen=True)
class Recipe:
    """The defaults are the MTVNet paper's; `Recipe.complete` adapts them to the network."""

    preset: str | None = None
    weights: str | None = None
    """A weights file to fine-tune, in place of a preset."""
    scale: float | None = None
    """None: every ratio for the compact network, and the network's own scale for the others."""
    profile: str | None = None
    """None: drawn at random for each example."""
    synthetic_share: float = 0.0
    """The share of examples cut from generated phantoms."""
    head_share: float = 0.0
    """The share of single scans that are generated head CT in thick slices."""
    held_out: float = 0.1
    """The share of subjects kept for validation."""
    steps: int | None = None
    minutes: float | None = None
    batch_size: int = 4
    """Examples a step, over all processes."""
    patch: int = 32
    """The edge of an example of the compact network, in voxels. It learns ratios up to a quarter of that."""
    accumulate: int = 1
    """Each process works through its share of a batch in this many parts."""
    learning_rate: float = 2e-4
    schedule: str = "halving"
    loss: str = "l1"
    optimiser: str = "adam"
    clip: float = 2.0
    """The largest gradient norm."""
    precision: str = "auto"
    gradient_checkpointing: bool = False
    checkpoint_steps: int | None = None
    """None: as often as is cheap."""
    seed: int = 0
    description: str = ""
    """Stored in the weights."""

    def __post_init__(self) -> None:
        for field in fields(self):
            _check(field.name, getattr(self, field.name), str(field.type))
        if self.steps is not None and self.minutes is not None:
            raise SuperResolutionError("give steps or minutes, not both")
        if self.preset is not None and self.weights is not None:
            raise SuperResolutionError("give a preset or weights to fine-tune, not both: weights bring their network")
        if self.scale is not None and not 1 < self.scale <= 8:
            raise SuperResolutionError(f"scale must be above 1 and at most 8, not {self.scale:g}")
        if self.patch % 8 or not 32 <= self.patch <= 128:
            raise SuperResolutionError(f"patch must be a multiple of 8 from 32 to 128, not {self.patch}")
        if not 0 <= self.held_out < 1:
            raise SuperResolutionError(f"held_out must be at least 0 and below 1, not {self.held_out:g}")
        for name in ("synthetic_share", "head_share"):
            if not 0 <= getattr(self, name) <= 1:
                raise SuperResolutionError(f"{name} must lie between 0 and 1, not {getattr(self, name):g}")
        if not 0 <= self.seed < 2**31:
            raise SuperResolutionError(f"seed must lie between 0 and {2**31 - 1}, not {self.seed}")

    @classmethod
    def complete(cls, given: dict[str, Any], config: AnyConfig) -> Recipe:
        """The given fields, and for the others what suits the compact network or one of the paper's."""
        any_ratio = config.any_ratio
        defaults: dict[str, Any] = dict(_COMPACT) if any_ratio else {}
        if given.get("optimiser", "muon" if any_ratio else "adam") == "muon":
            defaults["learning_rate"] = _MUON_RATE
        else:
            defaults["learning_rate"] = 1e-3 if any_ratio else cls.learning_rate
        if given.get("weights") is None:
            defaults["preset"] = "compact"
        else:
            defaults["learning_rate"] /= _FINE_TUNING_SLOWDOWN
        if given.get("minutes") is None:
            defaults["steps"] = COMPACT_STEPS if any_ratio else PAPER_STEPS
        return cls(**(defaults | given))

    def summary(self, steps: int) -> str:
        """The description that is stored in the weights after so many steps."""
        origin = f"{Path(self.weights).name} fine-tuned" if self.weights else f"{self.preset} trained"
        origin += f" at scale {self.scale:g}" if self.scale else ""
        return self.description or f"{origin} for {steps} steps of {self.batch_size} examples"

    def fraction_done(self, steps: int, seconds: float) -> float:
        return min(1.0, steps / self.steps if self.steps else seconds / (60 * (self.minutes or math.inf)))


def read_recipe(path: Path) -> dict[str, Any]:
    """The fields that a recipe file gives. Its weights are found relative to it."""
    try:
        given = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise SuperResolutionError(f"{path} is not a TOML recipe: {error}") from error
    known = [field.name for field in fields(Recipe)]
    if unknown := sorted(set(given) - set(known)):
        raise SuperResolutionError(f"{path} has the unknown key {unknown[0]!r}; choose from {', '.join(known)}")
    if isinstance(given.get("weights"), str) and given["weights"] != SHIPPED:
        given["weights"] = str((path.parent / given["weights"]).resolve())
    return given


def overridden(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """`base` with `changes`, where either of two alternatives displaces the other."""
    base = dict(base)
    for alternatives in (("steps", "minutes"), ("preset", "weights")):
        if any(name in changes for name in alternatives):
            base = {name: value for name, value in base.items() if name not in alternatives}
    return base | changes


def _check(name: str, value: Any, annotation: str) -> None:
    kind, _, optional = annotation.partition(" | ")
    if value is None and optional:
        return
    if not isinstance(value, _TYPES[kind]) or isinstance(value, bool) != (kind == "bool"):  # type: ignore[arg-type]
        raise SuperResolutionError(f"{name} must be of type {kind}, not {value!r}")
    if name in CHOICES and value not in CHOICES[name]:
        raise SuperResolutionError(f"unknown {name} {value!r}; choose from {', '.join(CHOICES[name])}")
    if name in _POSITIVE and not 0 < float(value) < math.inf:
        raise SuperResolutionError(f"{name} must be a positive number, not {value!r}")
