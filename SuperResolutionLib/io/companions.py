"""The files that go beside a result: its record, which is also its BIDS sidecar, and its diffusion table."""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from ..errors import SuperResolutionError
from ..provenance import FORMAT_VERSION
from ..runtime.atomic import atomic_path
from ..volume.grid import Grid
from .bids.fields import carried_over, rotated_bvec
from .bids.layout import applying_to
from .bids.sidecar import RECORD_KEY, sidecar_fields
from .formats import format_of, sidecar_path, suffix_of


class Companions:
    """All that can be refused is refused when this is made. No file is replaced that an earlier run did not write."""

    def __init__(self, output: str, scan: str, old: Grid, new: Grid) -> None:
        """`scan` is the first input, on the grid `old`; the output's is `new`."""
        self._output = Path(os.path.abspath(output))  # noqa: PTH100 (links keep their own names)
        self._format = suffix_of(self._output) or "DICOM"
        self.notes: list[str] = []
        self.record = self._record_path()
        self._fields: dict[str, Any] = {}
        self._tables: dict[str, bytes] = {}
        if format_of(Path(scan)) != "NIfTI":
            return
        tables = {end: found[-1] for end in (".bval", ".bvec") if (found := applying_to(Path(scan), end))}
        if format_of(self._output) != "NIfTI":
            self.notes += ["The input's bval and bvec follow only a NIfTI output."] * bool(tables)
            return
        self._fields = carried_over(sidecar_fields(Path(scan)), old, new)
        for end, file in tables.items():
            self._tables[end] = file.read_bytes() if end == ".bval" else rotated_bvec(file, old, new)

    def write(self, record: dict[str, Any]) -> None:
        self.record = self._record_path()  # something may have appeared there meanwhile
        earlier, hashes = (self._own_record(self.record) or {}).get("tables_sha256", {}), {}
        for end, content in self._tables.items():
            path = sidecar_path(self._output).with_suffix(end)
            if os.path.lexists(path) and not (path.is_file() and _sha256(path.read_bytes()) == earlier.get(end)):
                self.notes.append(f"{path.name} was not written by SuperResolution and is kept; check that it fits.")
            else:
                _write(path, content)
                hashes[end] = _sha256(content)
        if self.record != sidecar_path(self._output):
            usual = sidecar_path(self._output).name
            self.notes.append(f"{usual} belongs to something else, so this result's record is {self.record.name}.")
        record = {**record, "output_format": self._format, "tables_sha256": hashes}
        _write(self.record, (json.dumps({**self._fields, RECORD_KEY: record}, indent=2) + "\n").encode())

    def _record_path(self) -> Path:
        usual, longer = sidecar_path(self._output), self._output.with_name(self._output.name + ".json")
        if longer == usual:
            longer = usual.with_suffix(".superres.json")
        # Beside another NIfTI file of this name, a new JSON file would be taken for that one's sidecar.
        others = (usual.with_suffix(end) for end in (".nii", ".nii.gz", ".hdr") if end != self._format)
        for path, is_free in ((usual, not any(map(os.path.lexists, others))), (longer, True)):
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


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _write(path: Path, content: bytes) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(content)
