"""Comparisons as a CSV table and as one HTML page that needs no other file."""

from __future__ import annotations

import csv
import math
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

import numpy as np

from ..io.tables import as_text
from ..runtime.atomic import atomic_path
from .comparison import BASELINE, Comparison, Row
from .pages import image_cell, table, write_page
from .slices import PLANES
from .visibility import CT_WINDOWS

COLUMNS = {
    "psnr_db": ("PSNR, dB", ".2f"),
    "gain_db": ("Gain, dB", "+.2f"),
    "ssim": ("SSIM", ".4f"),
    "nrmse": ("NRMSE", ".4f"),
    "slice_psnr_db": ("Slice PSNR, dB", ".2f"),
    "slice_ssim": ("Slice SSIM", ".4f"),
    "slice_nrmse": ("Slice NRMSE", ".4f"),
    "seconds": ("Seconds", ".2f"),
}
"""By CSV name: the page's heading and number format."""
_VIEWS = {"quiet tissue": "quiet_gain_db"}
_VIEWS |= {f"{name} window": f"{name.replace(' ', '_')}_gain_db" for name in CT_WINDOWS}
COLUMNS |= {column: (f"Gain in {view}, dB", "+.2f") for view, column in _VIEWS.items()}
_PICTURED_VOLUMES = 25
"""Pictures take about a megabyte a volume, so a cohort's page shows the first ones only."""
_EXPLANATION = (
    "Gain is PSNR over the whole volume, less that of cubic B-spline interpolation. Gains in quiet tissue and in a "
    "window are over the better of the two interpolations. Whole-volume figures take the range between the 0.1 and "
    "99.9 percentiles as 0 to 1. Slice figures follow the MTVNet paper: means over the axial slices that hold anatomy, "
    "with the volume's extremes as 0 and 1. Higher PSNR and SSIM are better, and lower NRMSE."
)


def figures(comparison: Comparison, row: Row) -> list[float]:
    """In the order of `COLUMNS`."""
    whole, visible = row.whole, (row.visible.get(view, math.nan) for view in _VIEWS)
    return [whole.psnr, comparison.gain(row), whole.ssim, whole.nrmse, *row.slicewise, row.seconds, *visible]


def means(comparisons: Sequence[Comparison]) -> dict[str, list[float]]:
    """For each method, its figures averaged over the volumes that have them."""
    values = np.array([[figures(comparison, row) for row in comparison.rows] for comparison in comparisons])
    averages = np.ma.masked_array(values, np.isnan(values)).mean(axis=0).filled(math.nan)
    return dict(zip((row.label for row in comparisons[0].rows), averages.tolist(), strict=True))


def write_csv(comparisons: Sequence[Comparison], path: Path) -> None:
    count = _column_count(comparisons)
    with atomic_path(path) as scratch, scratch.open("w", encoding="utf-8", errors="replace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["volume", "method", *list(COLUMNS)[:count]])
        for comparison in comparisons:
            for row in comparison.rows:
                numbers = ("" if math.isnan(value) else f"{value:.6g}" for value in figures(comparison, row)[:count])
                writer.writerow([as_text(comparison.name), as_text(row.label), *numbers])


def write_html(comparisons: Sequence[Comparison], notes: Iterable[str], path: Path) -> None:
    count = _column_count(comparisons)
    sections = [
        f"<h2>{escape(comparison.name)}</h2>"
        + _table({row.label: figures(comparison, row) for row in comparison.rows}, count)
        + (_pictures(comparison) if number < _PICTURED_VOLUMES else "")
        for number, comparison in enumerate(comparisons)
    ]
    summary = f"<h2>Mean over {len(comparisons)} volume(s)</h2>" + _table(means(comparisons), count)
    write_page(path, "Super-resolution evaluation", [*notes, _EXPLANATION], "\n".join([summary, *sections]))


def _column_count(comparisons: Sequence[Comparison]) -> int:
    """The last ones are only for CT."""
    return len(COLUMNS) - (0 if any(comparison.windows for comparison in comparisons) else len(CT_WINDOWS))


def _table(rows: dict[str, list[float]], count: int) -> str:
    columns = list(COLUMNS.values())[:count]
    lines = ["<th>Method</th>" + "".join(f"<th>{heading}</th>" for heading, _ in columns)]
    for label, values in rows.items():
        pairs = zip(values[:count], columns, strict=True)
        cells = ("n/a" if math.isnan(value) else format(value, style) for value, (_, style) in pairs)
        lines.append(f"<th>{escape(label)}</th>" + "".join(f"<td>{cell}</td>" for cell in cells))
    return table("figures", lines)


def _pictures(comparison: Comparison) -> str:
    errors = {
        row.label: [
            np.subtract(*pair, dtype=np.float32) for pair in zip(row.planes, comparison.truth_planes, strict=True)
        ]
        for row in comparison.rows
    }
    limit = max(float(np.quantile(np.abs(plane), 0.99)) for plane in errors[BASELINE]) or 1.0
    lines = ["".join(f"<th>{escape(label)}</th>" for label in ("", "Fine volume", "Scan", *errors))]
    for index, plane in enumerate(PLANES):
        truth = comparison.truth_planes[index]
        aspect = truth.shape[1] / (truth.shape[0] * comparison.pixel_aspects[index])
        shown = [truth, comparison.scan_planes[index], *(row.planes[index] for row in comparison.rows)]
        for name, limits in (comparison.windows or {"": (0.0, 1.0)}).items():
            cells = (image_cell(values, "gray", *limits, aspect) for values in shown)
            lines.append(f"<th>{plane} {name}</th>" + "".join(cells))
        maps = (image_cell(error[index], "RdBu_r", -limit, limit, aspect) for error in errors.values())
        legend = f"Red is too bright and blue too dark, fully so at {limit:.1%} of the intensity range."
        lines.append(f'<th>Error</th><td colspan="2">{legend}</td>' + "".join(maps))
    return table("slices", lines)
