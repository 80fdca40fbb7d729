"""Many scans, each enlarged by itself, into one folder."""

from __future__ import annotations

import argparse
import os
import re
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

import numpy as np

from .. import io
from ..errors import SuperResolutionError
from ..io.bids.derivative import derivative_name, describe_derivative
from ..io.bids.layout import is_data_set, reason_to_leave
from ..io.destination import holds_grid
from ..io.formats import suffix_of
from ..io.source import Reading
from ..plan import output_grid
from ..request import Request
from ..runtime.locks import InUseError, writing_in
from ..runtime.records import read_record, write_record
from ..volume.grid import ANISOTROPY, Grid
from . import console
from .cohort_scans import CohortScan, named_paths, scans_in
from .cohort_table import HEADINGS, save_table
from .fingerprint import fingerprint
from .main import describe_error, is_users_error
from .task import Task, input_choices, open_inputs

Row = tuple[str, str, str, str]
_RECORDS = ".superres"
_FINE_MM = 1.3
"""The widest voxels of a scan that is left alone, if they are about cubic."""
_TABLE_WAIT_SECONDS = 60


class Cohort:
    """Commands that choose different scans may fill one folder at the same time."""

    def __init__(self, arguments: argparse.Namespace, request: Request) -> None:
        request.method_for(1)
        self.arguments, self.request, self.folder = arguments, request, Path(arguments.output)
        if suffix_of(self.folder) or self.folder.is_file():
            raise SuperResolutionError(
                f"with --each the output is a folder, not {self.folder}; choose the format with --format"
            )
        self.inputs = [Path(path) for path in arguments.inputs]
        self.paths = named_paths(self.inputs, self.folder, arguments.subjects)
        self.is_bids = len(self.inputs) == 1 and is_data_set(self.inputs[0])
        self.is_derivative = self.is_bids and arguments.format in (None, "nii", "nii.gz")

    def run(self) -> int:
        """The exit code."""
        arguments, seen = self.arguments, 0
        rows: list[Row] = []
        saved: list[Row] = []

        def add(scan: CohortScan, status: str, seconds: str = "", detail: str = "") -> None:
            rows.append((str(scan), status, seconds, detail))
            saved.append((scan.names[0].as_posix(), status, seconds, self._without_folders(scan, status, detail)))

        with nullcontext() if arguments.dry_run else self._claimed():
            scan = None
            try:
                for scan in scans_in(self.paths, by_series=not (arguments.series or self.is_bids)):
                    seen += 1
                    if scan.matches(arguments.include):
                        add(scan, *self._attempted(scan))
            except BaseException:
                untouched = dict(list(self.paths.items())[scan.number if scan else 0 :])
                current = [scan] if scan and str(scan) not in (row[0] for row in rows) else []
                for left in (*current, *scans_in(untouched, by_series=False)):
                    if left.matches(arguments.include):
                        add(left, "not done")
                raise
            finally:
                if rows:
                    self._report(rows, saved)
        if not rows:
            raise SuperResolutionError(f"none of the {seen} scans matches --include {' or '.join(arguments.include)}")
        return int(any(row[1] == "failed" for row in rows))

    @contextmanager
    def _claimed(self) -> Iterator[None]:
        """Against the same command twice. Where two choices of scans overlap, each output has its own lock."""
        choice = [[str(path.resolve()) for path in self.inputs], self.arguments.include, self.arguments.subjects]
        with ExitStack() as stack:
            try:
                stack.enter_context(io.claimed(self.folder / _RECORDS / sha256(repr(choice).encode()).hexdigest()[:16]))
            except InUseError:
                raise InUseError(
                    f"another command is writing these scans to {self.folder}; wait for it to end"
                ) from None
            yield

    def _report(self, rows: list[Row], saved: list[Row]) -> None:
        arguments = self.arguments
        if not arguments.quiet:
            console.say("\n" + console.table([HEADINGS, *rows]))
            console.say(", ".join(f"{count} {status}" for status, count in Counter(row[1] for row in rows).items()))
        if arguments.dry_run:
            return
        with writing_in(self.folder, _TABLE_WAIT_SECONDS):
            if self.is_derivative:
                describe_derivative(self.folder)
            place = self.folder / "logs" if self.is_derivative else self.folder
            save_table(saved, place, keep_others=bool(arguments.include or arguments.subjects))

    def _without_folders(self, scan: CohortScan, status: str, detail: str) -> str:
        """The table travels with the results, so it says nothing of the folders above them or above the scans."""
        if status == "failed":
            detail = detail.replace(str(scan.path), self.paths.get(scan.path, scan.names[0].parent).as_posix())
        for above in (self.folder.resolve(), self.folder):
            detail = re.sub(rf"(?<!\S){re.escape(f'{above}{os.sep}')}", "", detail)
        return detail

    def _attempted(self, scan: CohortScan) -> tuple[str, str, str]:
        """The status, the seconds, and the output or the cause."""
        started = time.monotonic()
        try:
            status, detail = self._treat(scan)
        except Exception as error:  # whatever one scan does, the others are still wanted
            cause = "" if is_users_error(error) else f"{type(error).__name__}: "
            status, detail = "failed", cause + describe_error(error)
            print(console.printable(f"superres: {scan}: {detail}"), file=sys.stderr)
        return status, f"{time.monotonic() - started:.1f}", detail

    def _treat(self, scan: CohortScan) -> tuple[str, str]:
        arguments, series = self.arguments, scan.series
        is_selective = bool(self.is_bids or series) and not arguments.all
        if series and (is_selective or not series.is_volume) and (reason := series.reason_to_leave()):
            return "left alone", reason
        if self.is_bids and is_selective and (reason := reason_to_leave(scan.path.relative_to(self.inputs[0]))):
            return "left alone", reason
        if scan.path.name.lower().endswith(".seg.nrrd") and not (arguments.all or scan.path in self.inputs):
            return "left alone", "a segmentation"
        if series:
            if is_selective and series.stack and not series.stack.plane.size and not arguments.input_spacing:
                return "left alone", "images without positions"
            (choices,) = input_choices(arguments, 1)
            sources = [series.open(Reading.of(scan.names[0].name, **choices))]
        else:
            sources = open_inputs([str(scan.path)], arguments)
        if is_selective and not arguments.like and _is_fine(sources[0].grid, self.request):
            return "left alone", "already fine"
        return self._enlarge(scan, sources)

    def _record(self, name: Path, kind: str) -> Path:
        return self.folder / _RECORDS / f"{name}.{kind}.json"

    def _kind(self, name: Path, source: io.Source) -> str:
        """The output's extension, or 'dicom'."""
        tilted = self.request.keep_tilt and not holds_grid("any.nii", source.grid, source.forms)
        # Earlier releases chose NRRD for a sheared scan, and their results count as finished.
        tilted |= source.grid.is_sheared and self._record(name, "nrrd").exists() and not self.arguments.straighten
        return self.arguments.format or ("nrrd" if tilted else "nii.gz")

    def _enlarge(self, scan: CohortScan, sources: list[io.Source]) -> tuple[str, str]:
        arguments, request = self.arguments, self.request
        job = fingerprint(scan.path, arguments, request, None if scan.is_all_of_path else scan.series)

        def was_its_name(name: Path) -> bool:
            record = read_record(self._record(name, self._kind(name, sources[0])))
            return record is not None and job.has_series_of(record)

        name = next(filter(was_its_name, scan.names), scan.names[0])
        # Release 0.1.0 kept the raw names, and a cohort that it began goes on under them.
        if self.is_derivative and not self._record(name, arguments.format or "nii.gz").exists():
            name = derivative_name(name)
        kind = self._kind(name, sources[0])
        output = f"{self.folder / name}{os.sep}" if kind == "dicom" else f"{self.folder / name}.{kind}"
        record = self._record(name, kind)
        with nullcontext() if arguments.dry_run else io.claimed(output):
            earlier = read_record(record)
            is_same_job = earlier is not None and job.is_in(earlier)
            if Path(output).exists():
                if earlier and is_same_job and not arguments.overwrite:
                    if earlier.algorithm is not None:
                        return "skipped", output
                    if _is_on_the_grid(output, sources[0], arguments, request):
                        return "skipped", f"{output} (by version 0.1.0; --overwrite computes it again)"
                io.check_destination(output, inputs=self.paths, overwrite=True)
                if not arguments.overwrite:
                    raise SuperResolutionError(
                        f"{output} exists, from another input or other options; replace it with --overwrite"
                    )
            if arguments.dry_run:
                return "to do", output
            if not is_same_job:  # or a kill after the output is replaced would leave it with the old job's record
                record.unlink(missing_ok=True)
            Task([str(scan.path)], output, arguments, request).run(sources, f"{scan.number}/{len(self.paths)}")
            write_record(record, job, job.algorithm)
        return "done", output


def _is_fine(grid: Grid, request: Request) -> bool:
    if request.scale is not None or request.spacing:
        return bool((output_grid(grid, request).spacing > 0.99 * grid.spacing).all())
    return bool(grid.spacing.max() <= min(_FINE_MM, (ANISOTROPY - 1e-3) * grid.spacing.min()))


def _is_on_the_grid(output: str, source: io.Source, arguments: argparse.Namespace, request: Request) -> bool:
    """A record of format 1 cannot always vouch for the options, nor for how its release understood the input."""
    found = io.open_source(output).grid
    wanted = output_grid(source.grid, replace(request, keep_tilt=found.is_sheared))
    has_size = arguments.region is not None or found.voxel_count == wanted.voxel_count
    return has_size and np.allclose(found.spacing, wanted.spacing, rtol=1e-3, atol=0)
