"""HTML pages that need no other file."""

from __future__ import annotations

import base64
import io
from collections.abc import Iterable
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template

import numpy as np
from matplotlib.image import imsave

from ..runtime.atomic import atomic_path


def write_page(path: Path, title: str, notes: Iterable[str], body: str) -> None:
    """`title` and `notes` are text, and `body` is HTML."""
    template = Template(files(__package__).joinpath("report.html").read_text(encoding="utf-8"))
    page = template.substitute(title=escape(title), notes="".join(f"<p>{escape(n)}</p>" for n in notes), body=body)
    with atomic_path(path) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="replace")


def table(kind: str, rows: Iterable[str]) -> str:
    return f'<table class="{kind}">' + "".join(f"<tr>{cells}</tr>" for cells in rows) + "</table>"


def image_cell(values: np.ndarray, colours: str, low: float, high: float, aspect: float) -> str:
    """`aspect` is the picture's width over its height."""
    png = io.BytesIO()
    imsave(png, values.astype(np.float32), cmap=colours, vmin=low, vmax=high, format="png")
    source = "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
    return f'<td><img alt="" style="aspect-ratio:{aspect:.4f}" src="{source}"></td>'
