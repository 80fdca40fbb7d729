"""Comparisons as CSV tables and as one HTML page that needs no other file."""

from __future__ import annotations

import csv
import math
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

import numpy as np

from ..io.tables import as_text
from ..runtime.atomic import atomic_path
from .comparison import BASELINE, Comparison, Row, mean_of
from .pages import image_cell, table, write_page
from .rendering import VIEWS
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
COLUMNS |= {
    "within_two_deviations_percent": ("Within two deviations, %", ".1f"),
    "error_in_top_tenth_percent": ("Error in top tenth, %", ".1f"),
}
STRUCTURE_COLUMNS = {
    "surface_mm": ("Surface distance, mm", ".2f"),
    "surface_95_mm": ("95th percentile, mm", ".2f"),
    "dice": ("Dice", ".3f"),
    "volume_error_percent": ("Volume error, %", "+.1f"),
    "absolute_volume_error_percent": ("Its size, %", ".1f"),
    "found_percent": ("Found, %", ".0f"),
}
"""In the order of `Agreement`."""
_SUMMARY = ("psnr_db", "gain_db", "quiet_gain_db", "ssim", *list(COLUMNS)[-2:])
_CT_COLUMNS = list(_VIEWS.values())[1:]
_PICTURED_VOLUMES = 25
"""Pictures take about a megabyte a volume, so a cohort's page shows the first ones only."""
_EXPLANATION = (
    "Gain is PSNR over the whole volume, less that of cubic B-spline interpolation: of the first scan or, "
    "if that is better, averaged over all series as if none had moved. Gains in quiet tissue and in a window "
    "are over the best of the interpolations. Whole-volume figures take the range between the 0.1 and "
    "99.9 percentiles as 0 to 1. Slice figures follow the MTVNet paper: means over the axial slices that hold anatomy, "
    "with the volume's extremes as 0 and 1. Higher PSNR and SSIM are better, and lower NRMSE."
)
_ABOUT_UNCERTAINTY = (
    "A well-calibrated uncertainty has about 95% of the voxels within two deviations. The tenth of the voxels with the "
    "largest deviation would hold 10% of the squared error if the map were a guess."
)
_ABOUT_STRUCTURES = (
    "Each structure is segmented by the same threshold in the fine volume and in each result. Surface distance is the "
    "mean distance from each of the two surfaces to the other."
)

Figures = dict[str, float]
"""By CSV name."""
Rows = dict[tuple[str, ...], Figures]
"""By the texts that begin each row."""


def figures(comparison: Comparison) -> Rows:
    """By method. Only a CT has figures for its windows."""

    def of(row: Row) -> Figures:
        whole, visible = row.whole, (row.visible.get(view, math.nan) for view in _VIEWS)
        values = [whole.psnr, comparison.gain(row), whole.ssim, whole.nrmse, *row.slicewise, row.seconds, *visible]
        named = zip(COLUMNS, [*values, *row.coverage], strict=True)
        return {name: value for name, value in named if comparison.windows or name not in _CT_COLUMNS}

    return {(row.label,): of(row) for row in comparison.rows}


def structure_figures(comparison: Comparison) -> Rows:
    """By structure and method."""
    return {
        (name, row.label): dict(zip(STRUCTURE_COLUMNS, row.structures[name], strict=True))
        for name in comparison.rows[0].structures
        for row in comparison.rows
    }


def means(tables: Iterable[Rows]) -> Rows:
    """Each figure over the volumes that have it."""
    gathered: dict[tuple[str, ...], list[list[float]]] = {}
    names = _names(tables := list(tables))
    for key, row in (item for rows in tables for item in rows.items()):
        gathered.setdefault(key, []).append([row.get(name, math.nan) for name in names])
    return {key: dict(zip(names, mean_of(rows), strict=True)) for key, rows in gathered.items()}


def summary(comparisons: Sequence[Comparison]) -> list[list[list[str]]]:
    """The main means, as tables of text with their headings first."""
    main = {key: {name: row[name] for name in _SUMMARY} for key, row in means(map(figures, comparisons)).items()}
    return [_as_text(rows) for rows in (main, means(map(structure_figures, comparisons))) if rows]


def write_csv(comparisons: Sequence[Comparison], path: Path) -> None:
    tables = [figures(each) for each in comparisons]
    _write_csv(path, ["method"], _names(tables), zip(comparisons, tables, strict=True))


def write_structures_csv(comparisons: Sequence[Comparison], path: Path) -> None:
    tables = ((each, structure_figures(each)) for each in comparisons)
    _write_csv(path, ["structure", "method"], list(STRUCTURE_COLUMNS), tables)


def write_html(comparisons: Sequence[Comparison], notes: Iterable[str], path: Path) -> None:
    def tables(over: Sequence[Comparison]) -> str:
        return "".join(_table(means(map(kind, over))) for kind in (figures, structure_figures))

    sections = [f"<h2>Mean over {len(comparisons)} volume(s)</h2>" + tables(comparisons)]
    for number, comparison in enumerate(comparisons):
        pictures = _pictures(comparison) if number < _PICTURED_VOLUMES else ""
        sections.append(f"<h2>{escape(comparison.name)}</h2>" + tables([comparison]) + pictures)
    notes = [*notes, _EXPLANATION, _ABOUT_UNCERTAINTY]
    notes += [_ABOUT_STRUCTURES] * any(each.truth_surfaces for each in comparisons)
    write_page(path, "Super-resolution evaluation", notes, "\n".join(sections))


def _names(tables: Sequence[Rows]) -> list[str]:
    """The names of the columns that any of the tables has."""
    present = {name for rows in tables for row in rows.values() for name in row}
    return [name for name in COLUMNS | STRUCTURE_COLUMNS if name in present]


def _write_csv(path: Path, keys: list[str], names: list[str], tables: Iterable[tuple[Comparison, Rows]]) -> None:
    with atomic_path(path) as scratch, scratch.open("w", encoding="utf-8", errors="replace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["volume", *keys, *names])
        for comparison, rows in tables:
            for key, row in rows.items():
                numbers = ("" if math.isnan(row.get(name, math.nan)) else f"{row[name]:.6g}" for name in names)
                writer.writerow([*map(as_text, (comparison.name, *key)), *numbers])


def _as_text(rows: Rows) -> list[list[str]]:
    columns = {name: (COLUMNS | STRUCTURE_COLUMNS)[name] for name in _names([rows])}
    lines = [[*["Structure", "Method"][-len(next(iter(rows))) :], *(heading for heading, _ in columns.values())]]
    for key, row in rows.items():
        cells = ("n/a" if math.isnan(row[name]) else format(row[name], style) for name, (_, style) in columns.items())
        lines.append([*key, *cells])
    return lines


def _table(rows: Rows) -> str:
    if not rows:
        return ""
    headings, *lines = (list(map(escape, line)) for line in _as_text(rows))
    body = [
        "".join(f"<th>{cell}</th>" if column < len(key) else f"<td>{cell}</td>" for column, cell in enumerate(line))
        for key, line in zip(rows, lines, strict=True)
    ]
    return table("figures", ["".join(f"<th>{heading}</th>" for heading in headings), *body])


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
        cells = (
            image_cell(row.deviation_planes[index], "inferno", 0, limit / 2, aspect)
            if row.deviation_planes
            else "<td></td>"
            for row in comparison.rows
        )
        legend = f"The expected error, brightest at {limit / 2:.1%} of the intensity range."
        lines.append(f'<th>Uncertainty</th><td colspan="2">{legend}</td>' + "".join(cells))
    for index, (view, truth) in enumerate(zip(VIEWS, comparison.truth_surfaces, strict=False)):
        aspect = truth.shape[1] / (truth.shape[0] * comparison.pixel_aspects[index])
        first, *others = (
            image_cell(picture, "gray", 0, 1, aspect)
            for picture in (truth, *(row.surfaces[index] for row in comparison.rows))
        )
        lines.append(f"<th>Surface {view.lower()}</th>{first}<td></td>" + "".join(others))
    return table("slices", lines)
