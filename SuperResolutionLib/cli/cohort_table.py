"""What became of each scan of a cohort, saved beside the results."""

from __future__ import annotations

import csv
import os
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from ..io.tables import as_text
from ..runtime.atomic import atomic_path, is_held

HEADINGS = ("scan", "status", "seconds", "output or cause")


def save_table(rows: Sequence[Sequence[str]], folder: Path, *, keep_others: bool = False) -> Path:
    """It replaces an earlier run's table, or only its rows of the same scans, and steps aside for any other file.

    On Windows it also steps aside for a table that a spreadsheet program has open.
    """
    names = (folder / f"superres{f'-{number}' * (number > 1)}.csv" for number in count(1))
    path = next(name for name in names if not os.path.lexists(name) or (not is_held(name) and _is_table(name)))
    by_scan = {}
    if keep_others and path.exists():
        with path.open(encoding="utf-8", errors="replace", newline="") as file:
            by_scan = {row[0]: row for row in list(csv.reader(file))[1:] if row}
    by_scan |= {as_text(row[0]): row for row in map(list, rows)}
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8", errors="replace", newline="") as file:
        csv.writer(file).writerows([HEADINGS, *(map(as_text, row) for row in by_scan.values())])
    return path


def _is_table(path: Path) -> bool:
    return path.is_file() and path.read_bytes().startswith(",".join(HEADINGS).encode() + b"\r\n")
