"""A result's report as a file."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from slicer.i18n import tr as _

from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.runtime.atomic import atomic_path

from . import geometry, wording
from .results import Record


def save(result: Any, path: Path) -> None:
    report = Record.of(result).report
    record = report.get("record")
    if path.suffix.lower() != ".json":
        title = f"{result.GetName()}: {wording.grid(geometry.own_grid(result))}"
        parts = [title, wording.result(report), record and record["methods_sentence"]]
        text = "\n\n".join(filter(None, [*parts, _("Research software, not a medical device.")]))
    elif record:
        text = json.dumps(record, indent=2)
    else:
        message = _("{name} was made by an earlier version, which kept no such record; save its report as text")
        raise SuperResolutionError(message.format(name=result.GetName()))
    with atomic_path(path) as partial:
        partial.write_text(text + "\n", encoding="utf-8")
