"""Telling whether earlier work came from the same input and options."""

from __future__ import annotations

import argparse
import dataclasses
import hashlib
import json
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import __version__
from ..io.finding import visible_files
from ..io.formats import format_of, is_zarr, nifti_pair, sidecar_path
from ..io.parts import describing_files, files_of, stamps
from ..request import Request
from ..runtime.records import Fingerprint, Record

if TYPE_CHECKING:
    from ..io.dicom.export import Series

_SHIPPED_WEIGHTS = Path(__file__).parents[1] / "weights"
# What is listed is what does not count, so that a new option cannot be forgotten here.
_LEAVE_THE_RESULT = {"inputs", "output", "overwrite", "quiet", "device", "each", "format"}
_LEAVE_THE_RESULT |= {"workers", "scheduler", "block_size", "report", "transforms", "include", "all", "dry_run"}
_LEAVE_THE_RESULT |= {"subjects"}
_NAME_FILES = ("weights", "region", "mask", "guide", "like", "labels")

_FIELDS_IN_FORMAT_1 = (
    "method scale spacing profile thickness weights device region adapt_minutes exact inr_preset inr_without"
)
_OPTIONS_IN_FORMAT_1 = ("region", "input_spacing", "series", "channel", "straighten", "modality")
_SEEN_IN_THE_GRID = {"scale", "spacing"}


class _Job(Fingerprint):
    """Records from before tables and inherited sidecars counted still hold, if those are older than the record."""

    without_tables = ""
    tables: Sequence[Path] = ()

    def has_series_of(self, record: Record) -> bool:
        """Whether the record is of the same one of a folder's DICOM series, whatever its files and options were."""
        series, mark, _ = self.partition("/")
        return bool(mark) and record.job.startswith(series + mark)

    def is_in(self, record: Record) -> bool:
        return super().is_in(record) or (record.job == self.without_tables and not _changed_since(self.tables, record))


def fingerprint(
    source: str | Path | Sequence[str | Path],
    arguments: argparse.Namespace,
    request: Request,
    series: Series | None = None,
) -> _Job:
    """Files count by their sizes and times, and the device does not count, so a job can resume on another one.

    With `series`, the other DICOM series of `source` do not count.
    """
    inputs = [Path(source)] if isinstance(source, str | Path) else list(map(Path, source))
    choices = _choices(arguments, request)
    files = series.files if series else [file for path in inputs for file in files_of(path)]
    given = {name: choices[name] for name in choices.keys() & _NAME_FILES}
    given = {name: value if isinstance(value, list | tuple) else [value] for name, value in given.items()}
    named = [Path(one) for values in given.values() for one in values if isinstance(one, str | Path)]

    def hashed(without: Sequence[Path]) -> str:
        def stamped(files: list[Path]) -> list[tuple[int, int]]:
            return stamps([file for file in files if file not in without])

        facts = {"input": stamped(files), **choices}
        for name, values in given.items():
            facts[name] = [stamped(files_of(Path(one))) if isinstance(one, str | Path) else one for one in values]
        return _hashed(json.dumps(facts, sort_keys=True, default=str))

    job = _Job((f"{series.identity}/" if series else "") + hashed(()))
    job.tables = [file for path in (*inputs, *named) for file in describing_files(path) if not _is_own(file, path)]
    job.without_tables = hashed(job.tables) if job.tables else ""
    job.weights = request.weights
    job.algorithm = __version__ if request.weights else f"{__version__} with weights {_shipped_weights_hash()[:16]}"
    if len(inputs) == 1 and not series:  # release 0.1.0 kept no record of a merge
        job.is_in_format_1 = partial(_is_in_format_1, inputs[0], arguments, request, files)
    return job


def _is_own(sidecar: Path, scan: Path) -> bool:
    """Whether it is a NIfTI file's own JSON sidecar, which has always counted."""
    scan = (nifti_pair(scan) or [scan])[0]
    return format_of(scan) == "NIfTI" and sidecar == sidecar_path(scan.absolute())


def _choices(arguments: argparse.Namespace, request: Request) -> dict[str, Any]:
    """What was chosen other than by default. A region counts as it was typed."""
    defaults = dataclasses.asdict(type(request)())
    choices = {name: value for name, value in dataclasses.asdict(request).items() if value != defaults[name]}
    choices = {name: value for name, value in choices.items() if value != () and name != "region"}
    options = vars(arguments).items()
    choices |= {name: value for name, value in options if value and (name == "region" or name not in defaults)}
    return {name: value for name, value in choices.items() if name not in _LEAVE_THE_RESULT}


def _is_in_format_1(
    source: Path, arguments: argparse.Namespace, request: Request, files: list[Path], record: Record
) -> bool:
    """Whether release 0.1.0 wrote the record for this job. The caller also compares the output's grid.

    That hash took in the built-in weights' file times, which installing anew changes and nothing can tell afterwards.
    What remains to go by then is that the input is older than the record.
    """
    choices, fields = _choices(arguments, request), _FIELDS_IN_FORMAT_1.split()
    if choices.keys() - {*fields, *_OPTIONS_IN_FORMAT_1} or _changed_since(files, record):
        return False
    settings = dataclasses.asdict(request) | {"device": "auto", "weights": None}
    stated = ", ".join(f"{name}={settings[name]!r}" for name in fields)
    paths = [source, request.weights or _SHIPPED_WEIGHTS, *[arguments.region] * isinstance(arguments.region, str)]
    rest = [[getattr(arguments, name) for name in _OPTIONS_IN_FORMAT_1], *map(_stamps_in_format_1, map(Path, paths))]
    if record.job == _hashed(f"['0.1.0', Request({stated}), {repr(rest)[1:]}"):
        return True
    reinstalled = _changed_since(list(visible_files(_SHIPPED_WEIGHTS)), record)
    return request.weights is None and (reinstalled or choices.keys() <= _SEEN_IN_THE_GRID)


def _stamps_in_format_1(path: Path) -> list[tuple[int, int]]:
    if not path.is_dir():
        return stamps([path])
    return stamps(list(visible_files(path, below=is_zarr(path))) or list(visible_files(path, below=True)))


def _changed_since(files: Sequence[Path], record: Record) -> bool:
    return any(time > record.written_ns for _, time in stamps(list(files)))


@cache
def _shipped_weights_hash() -> str:
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(_SHIPPED_WEIGHTS.glob("*.safetensors"))))).hexdigest()


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
