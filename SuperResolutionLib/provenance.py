"""How a result was made, as plain data that names no file and no patient."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from . import __version__
from .inputs import Inputs
from .plan import Plan
from .request import BASELINES, SHIPPED_WEIGHTS, Request
from .result import Result
from .volume.grid import Grid

FORMAT_VERSION = 1
_METHODS = {
    "edge": "model-based reconstruction with an edge-preserving anisotropic diffusion prior",
    "inr": "a two-factor implicit neural representation, fitted to the scans through their slice profiles",
    "mtvnet": "the MTVNet neural network",
    "linear": "linear interpolation",
    "spline": "cubic B-spline interpolation",
    "labels": "volume-preserving shape-based interpolation",
}
_NOT_OPTIONS = ("weights", "grid", "device")


def describe(result: Result, plan: Plan, inputs: Inputs, roles: Mapping[str, str]) -> dict[str, Any]:
    """Files are often named after patients, so each name in `roles`, or of an input, gives way to its role."""
    roles = {**roles, **{frames[0].name: f"input {number}" for number, frames in enumerate(inputs.scans, 1)}}
    called = ["the guide"] if len(result.guides) == 1 else [f"guide {n + 1}" for n in range(len(result.guides))]
    for guide, role in zip(result.guides, called, strict=True):
        roles.setdefault(guide.name, role)
    facts, weights = result.to_json(), Path(plan.request.weights or SHIPPED_WEIGHTS)
    if plan.request.weights:
        roles |= {str(weights): "the weights", weights.name: "the weights"}
    scans = facts["scans"] or [{}]
    guides = [{**guide, "name": role} for guide, role in zip(facts["guides"], called, strict=True)]
    used_network = "mtvnet" in (result.method, *(guide.enlarged_by for guide in result.guides))
    defaults = asdict(Request())
    options = {name: value for name, value in asdict(plan.request).items() if value not in (defaults[name], ())}
    return {
        "format_version": FORMAT_VERSION,
        "version": __version__,
        "method": result.method,
        "weights_sha256": hashlib.sha256(weights.read_bytes()).hexdigest() if used_network else None,
        "device": result.device,
        "options": {name: value for name, value in options.items() if name not in _NOT_OPTIONS},
        "inputs": [
            {**scan, "name": f"input {number}", **_geometry(frames[0].grid)}
            for number, (scan, frames) in enumerate(zip(scans, inputs.scans, strict=True), 1)
        ],
        "guide": guides[0] if guides else None,
        "guides": guides,
        "output": _geometry(plan.grid),
        "notes": [_without_names(note, roles) for note in result.notes],
        "methods_sentence": _methods_sentence(result, plan, inputs),
    }


def _geometry(grid: Grid) -> dict[str, list[float]]:
    return {"size": list(grid.size_ijk), "spacing_mm": grid.spacing_ijk.round(6).tolist()}


def _without_names(text: str, roles: Mapping[str, str]) -> str:
    # A folder may be called '3' or 'a', so a name counts only as a whole word, and not within a decimal number.
    names = "|".join(map(re.escape, sorted(roles, key=len, reverse=True)))
    return re.sub(rf"(?<![\w.])(?:{names})(?!\.?\w)", lambda found: roles[found[0]], text)


def _methods_sentence(result: Result, plan: Plan, inputs: Inputs) -> str:
    def size(grid: Grid) -> str:
        return " x ".join(f"{mm:.3g}" for mm in grid.spacing_ijk) + " mm"

    sizes = ", ".join(size(frames[0].grid) for frames in inputs.scans)
    if len(inputs.scans) > 1:
        done = f"{len(inputs.scans)} series ({sizes}) were aligned and merged at"
    else:
        done = (
            f"The label map ({sizes}) was resampled to"
            if result.method == "labels"
            else f"The scan ({sizes}) was {'resampled' if result.method in BASELINES else 'super-resolved'} to"
        )
    method = "an implicit neural representation" if plan.request.inr_preset == "paper" else _METHODS[result.method]
    lending = [result.guides[number] for number in plan.lending]
    others = "a rigidly aligned scan" if len(lending) == 1 else f"{len(lending)} rigidly aligned scans"
    guided = f", guided by {others} of the same subject" if lending else ""
    if first_pass := sorted({_METHODS[guide.enlarged_by] for guide in lending if guide.enlarged_by}):
        guided += f", whose thick slices were first super-resolved by {' or '.join(first_pass)}"
    return f"{done} {size(plan.grid)} with SuperResolution {__version__}, by {method}{guided}."
