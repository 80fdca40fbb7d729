"""The files that go beside a result: its record, which is also its BIDS sidecar, and the tables of its frames."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..errors import SuperResolutionError
from ..provenance import FORMAT_VERSION
from ..runtime.atomic import atomic_path, remove
from ..volume.grid import Grid
from .bids.derivative import derivative_fields
from .bids.fields import carried_over
from .bids.layout import ASL_CONTEXT
from .bids.sidecar import RECORD_KEY, describing, has_nifti_namesake
from .formats import sidecar_path, suffix_of
from .gradients import as_tables
from .source import Source


class Companions:
    """All that can be refused is refused when this is made. No file is replaced that an earlier run did not write."""

    def __init__(self, output: str, scan: str, source: Source, new: Grid) -> None:
        """`source` is the first input, read from `scan`. The output lies on the grid `new`."""
        self._output = Path(os.path.abspath(output))  # noqa: PTH100 (links keep their own names)
        self._format = suffix_of(self._output) or "DICOM"
        self.notes: list[str] = []
        self.record = self._record_path()
        self._fields: dict[str, Any] = {}
        self._tables = {ASL_CONTEXT: found[-1].read_bytes()} if (found := describing(Path(scan), ASL_CONTEXT)) else {}
        if self._format == "DICOM":
            return
        self._fields = carried_over(source, new) | derivative_fields(source.fields, Path(scan), self._output)
        gradients = source.gradients
        if gradients and not (self._format == ".nrrd" and gradients.is_complete and len(source.frames) > 1):
            self._tables |= as_tables(gradients, new)

    def write(self, record: dict[str, Any], further: Sequence[Path] = (), kept: Sequence[str] | None = None) -> None:
        """`further` are the job's other outputs, already written.

        Unless `kept` is None, what an earlier run wrote beside the output and this one did not is removed, except for
        those files and any that have been changed since.
        """
        self.record = self._record_path()  # something may have appeared there meanwhile
        earlier = self._own_record(self.record) or {}
        for ending, digest in earlier.get("tables_sha256", {}).items():
            if (path := self._table_path(ending)).is_file() and _digest(path) == digest:
                remove(path)
        if kept is not None:
            self._remove_stale(earlier.get("further_outputs", ()), [*further, *map(Path, kept)])
        hashes = {}
        for ending, content in self._tables.items():
            if os.path.lexists(path := self._table_path(ending)):
                self.notes.append(f"{path.name} was not written by SuperResolution and is kept; check that it fits.")
            else:
                _write(path, content)
                hashes[ending] = _digest(path)
        if self.record != sidecar_path(self._output):
            usual = sidecar_path(self._output).name
            self.notes.append(f"{usual} belongs to something else, so this result's record is {self.record.name}.")
        marks = [[digest := _digest(path), _name_mark(path, digest)] for path in further]
        record = {**record, "output_format": self._format, "tables_sha256": hashes, "further_outputs": marks}
        _write(self.record, (json.dumps({**self._fields, RECORD_KEY: record}, indent=2) + "\n").encode())

    def _remove_stale(self, marks: Sequence[Sequence[str]], kept: Sequence[Path]) -> None:
        siblings = list(self._output.parent.iterdir()) if marks else []
        for digest, mark in marks:
            for path in siblings:
                is_earlier = _name_mark(path, digest) == mark and not path.is_symlink() and _digest(path) == digest
                if is_earlier and not any(other.resolve().is_relative_to(path.resolve()) for other in kept):
                    remove(path)
                    self.notes.append(f"Removed {path.name}, which belonged to the result that was replaced.")

    def _table_path(self, ending: str) -> Path:
        """Beside another scan of the same name, the usual name would be taken for that one's table."""
        name = self._output.name if has_nifti_namesake(self._output) else sidecar_path(self._output).stem
        return self._output.with_name(name + Path(ending).name)

    def _record_path(self) -> Path:
        usual, longer = sidecar_path(self._output), self._output.with_name(self._output.name + ".json")
        if longer == usual:
            longer = usual.with_suffix(".superres.json")
        for path, is_free in ((usual, not has_nifti_namesake(self._output)), (longer, True)):
            if self._own_record(path) or (is_free and not os.path.lexists(path)):
                return path
        raise SuperResolutionError(f"{longer} is in the way of the result's record; choose another name for the output")

    def _own_record(self, path: Path) -> dict[str, Any] | None:
        """The record in a file, if that was written for an output of this name and format."""
        try:
            record = json.loads(path.read_bytes())[RECORD_KEY] if path.is_file() else {}
            is_own = record["format_version"] <= FORMAT_VERSION and record["output_format"] == self._format
        except (OSError, ValueError, LookupError, TypeError):
            return None
        return record if is_own else None


def _digest(path: Path) -> str:
    """The digest of a file, or of all the files in a folder."""
    if path.is_dir():
        return hashlib.sha256(" ".join(map(_digest, sorted(path.iterdir()))).encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _name_mark(path: Path, digest: str) -> str:
    """It recognises a name without holding it, since files are often named after patients."""
    return hashlib.sha256(digest.encode() + os.fsencode(path.name)).hexdigest()


def _write(path: Path, content: bytes) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(content)
