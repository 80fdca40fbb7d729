"""How long this computer's earlier jobs took beside what their plans said, which corrects the next forecast."""

from __future__ import annotations

import json

import numpy as np
import slicer

from SuperResolutionLib import __version__
from SuperResolutionLib.plan import Plan

from . import interpreter

KEY = "SuperResolution/Timings"
_FORMAT = 1
_JOBS_KEPT = 12
"""How many are kept of each kind."""
_LIKE_SIZE = np.log(4)
"""Short jobs are mostly overhead and say little of long ones: a job four times as long or short counts 61%."""
_PLAN_WEIGHT = 0.2
"""The plan's own figure counts as this share of one job of the same size."""
_AGEING = 0.8
"""Each job counts this much of the one after it, so that a changed computer is soon learnt."""
_LARGEST_FACTOR = 30
"""A laptop that slept through a job does not make that job's kind take all night."""


def expected_seconds(plan: Plan, input_count: int, on_gpu: bool) -> float:
    planned, jobs = plan.seconds(on_gpu), _load().get(_kind(plan, input_count, on_gpu))
    if not jobs or plan.request.adapt_minutes:
        return planned
    log_planned, log_taken = np.log(jobs).T
    weights = np.exp(-0.5 * ((log_planned - np.log(planned)) / _LIKE_SIZE) ** 2) * _AGEING ** np.arange(len(jobs))
    log_factors = (log_taken - log_planned).clip(-np.log(_LARGEST_FACTOR), np.log(_LARGEST_FACTOR))
    return planned * float(np.exp(weights @ log_factors / (weights.sum() + _PLAN_WEIGHT)))


def note(plan: Plan, input_count: int, on_gpu: bool, seconds: float) -> None:
    if plan.request.adapt_minutes or seconds <= 0:  # adapting takes the time that it is given, on any computer
        return
    kinds, kind = _load(), _kind(plan, input_count, on_gpu)
    kinds[kind] = [[plan.seconds(on_gpu), seconds], *kinds.get(kind, [])][:_JOBS_KEPT]
    slicer.app.userSettings().setValue(KEY, json.dumps({"format": _FORMAT, "version": __version__, "kinds": kinds}))


def _kind(plan: Plan, input_count: int, on_gpu: bool) -> str:
    traits = {
        "several": input_count > 1,
        "gpu": on_gpu,
        "weights": plan.request.weights,
        "other": interpreter.other_python(),
    }
    return " ".join([plan.method, *(name for name, holds in traits.items() if holds)])


def _load() -> dict[str, list[list[float]]]:
    """For each kind of job, [planned, taken] in seconds, the latest first. Another version had other plans."""
    try:
        stored = json.loads(slicer.app.userSettings().value(KEY) or "{}")
    except (TypeError, ValueError):
        return {}
    return stored["kinds"] if (stored.get("format"), stored.get("version")) == (_FORMAT, __version__) else {}
