"""Comparisons as a CSV table and as one HTML page that needs no other file."""

from __future__ import annotations

import base64
import csv
import io
import math
from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template

import numpy as np
from matplotlib.image import imsave

from ..runtime.atomic import atomic_path
from .comparison import BASELINE, Comparison, Row
from .slices import PLANES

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
_PICTURED_VOLUMES = 25
"""Pictures take about a megabyte a volume, so a cohort's page shows the first ones only."""


def figures(comparison: Comparison, row: Row) -> list[float]:
    """In the order of `COLUMNS`."""
    return [row.whole.psnr, comparison.gain(row), row.whole.ssim, row.whole.nrmse, *row.slicewise, row.seconds]


def means(comparisons: Sequence[Comparison]) -> dict[str, list[float]]:
    """For each method, its figures averaged over the volumes that have them."""
    table = np.array([[figures(comparison, row) for row in comparison.rows] for comparison in comparisons])
    averages = np.ma.masked_array(table, np.isnan(table)).mean(axis=0).filled(math.nan)
    return dict(zip((row.label for row in comparisons[0].rows), averages.tolist(), strict=True))


def write_csv(comparisons: Sequence[Comparison], path: Path) -> None:
    with atomic_path(path) as scratch, scratch.open("w", encoding="utf-8", errors="replace", newline="") as file:
        table = csv.writer(file)
        table.writerow(["volume", "method", *COLUMNS])
        for comparison in comparisons:
            for row in comparison.rows:
                numbers = ("" if math.isnan(value) else f"{value:.6g}" for value in figures(comparison, row))
                table.writerow([_as_text(comparison.name), _as_text(row.label), *numbers])


def write_html(comparisons: Sequence[Comparison], notes: Iterable[str], path: Path) -> None:
    sections = [
        f"<h2>{escape(comparison.name)}</h2>"
        + _table({row.label: figures(comparison, row) for row in comparison.rows})
        + (_pictures(comparison) if number < _PICTURED_VOLUMES else "")
        for number, comparison in enumerate(comparisons)
    ]
    page = Template(files(__package__).joinpath("report.html").read_text(encoding="utf-8")).substitute(
        notes="".join(f"<p>{escape(note)}</p>" for note in notes),
        count=len(comparisons),
        summary=_table(means(comparisons)),
        sections="\n".join(sections),
    )
    with atomic_path(path) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="replace")


def _as_text(cell: str) -> str:
    """A leading apostrophe keeps a spreadsheet from reading a name as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _table(rows: dict[str, list[float]]) -> str:
    lines = ["<th>Method</th>" + "".join(f"<th>{heading}</th>" for heading, _ in COLUMNS.values())]
    for label, values in rows.items():
        pairs = zip(values, COLUMNS.values(), strict=True)
        cells = ("n/a" if math.isnan(value) else format(value, style) for value, (_, style) in pairs)
        lines.append(f"<th>{escape(label)}</th>" + "".join(f"<td>{cell}</td>" for cell in cells))
    return '<table class="figures">' + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>"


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
        lines.append(f"<th>{plane}</th>" + "".join(_image(values, "gray", 0, 1, aspect) for values in shown))
        maps = (_image(error[index], "RdBu_r", -limit, limit, aspect) for error in errors.values())
        legend = f"Red is too bright and blue too dark, fully so at {limit:.1%} of the intensity range."
        lines.append(f'<th>Error</th><td colspan="2">{legend}</td>' + "".join(maps))
    return '<table class="slices">' + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>"


def _image(values: np.ndarray, colours: str, low: float, high: float, aspect: float) -> str:
    png = io.BytesIO()
    imsave(png, values.astype(np.float32), cmap=colours, vmin=low, vmax=high, format="png")
    source = "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
    return f'<td><img alt="" style="aspect-ratio:{aspect:.4f}" src="{source}"></td>'
