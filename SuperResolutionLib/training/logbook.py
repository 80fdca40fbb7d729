"""A run's history: always as CSV, and as a picture and for TensorBoard where their libraries are installed."""

from __future__ import annotations

import csv
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from ..runtime.atomic import HeldOpenError, atomic_path
from .run_folder import RunFolder

COLUMNS = ("step", "seconds", "loss", "learning_rate", "validation_gain_db")
_CURVE_POINTS = 200


class Logbook:
    def __init__(self, run: RunFolder, step: int) -> None:
        """Rows after `step` are dropped: they belong to work that a kill undid."""
        self._run = run
        lines = run.log.read_text(encoding="utf-8").split("\n")[1:-1] if run.log.exists() else []
        rows = [row for row in csv.reader(lines) if row and row[0].isdigit() and int(row[0]) <= step]
        self._rows = [[float(cell or "nan") for cell in row] for row in rows]
        with atomic_path(run.log) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows([COLUMNS, *rows])
        self._file = run.log.open("a", buffering=1, encoding="utf-8", newline="")
        self._figure_type = import_module("matplotlib.figure").Figure if find_spec("matplotlib") else None
        self._board: Any = None
        if find_spec("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter

            self._board = SummaryWriter(str(run.path / "tensorboard"), purge_step=step + 1)

    def add(self, step: int, seconds: float, loss: float, rate: float, gain: float | None = None) -> None:
        cells = [step, f"{seconds:.2f}", f"{loss:.6g}", f"{rate:.6g}", "" if gain is None else f"{gain:.4f}"]
        csv.writer(self._file, lineterminator="\n").writerow(cells)
        self._rows.append([step, seconds, loss, rate, np.nan if gain is None else gain])
        if self._board:
            for name, value in zip(COLUMNS[2:], (loss, rate, gain), strict=True):
                if value is not None:
                    self._board.add_scalar(name, value, step)

    def draw(self) -> None:
        if not (self._rows and self._figure_type):
            return
        steps, _, losses, _, gains = np.array(self._rows).T
        figure = self._figure_type(figsize=(10, 3.6))
        figure.subplots_adjust(0.08, 0.14, 0.98, 0.9, wspace=0.22)
        left, right = figure.subplots(1, 2)
        learnt = np.flatnonzero(np.isfinite(losses))
        runs = np.array_split(learnt, min(len(learnt), _CURVE_POINTS)) if len(learnt) else []
        left.plot([steps[run].mean() for run in runs], [losses[run].mean() for run in runs])
        left.set(title="Training loss", xlabel="Step")
        right.axhline(0, color="grey", linewidth=0.8)
        right.plot(steps[np.isfinite(gains)], gains[np.isfinite(gains)], marker=".")
        right.set(title="Validation gain over B-spline", xlabel="Step", ylabel="dB")
        # A viewer that shows the last picture must not end the training.
        with suppress(HeldOpenError), atomic_path(self._run.picture) as scratch:
            figure.savefig(scratch, dpi=100)

    def close(self) -> None:
        self._file.close()
        if self._board:
            self._board.close()
