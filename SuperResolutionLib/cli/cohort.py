"""Many scans, each enlarged by itself, into one folder."""

from __future__ import annotations

import argparse
import os
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path, PurePath

import numpy as np

from .. import io
from ..errors import SuperResolutionError
from ..io.bids import layout as bids
from ..io.bids.derivative import derivative_name, describe_derivative
from ..io.destination import holds_grid
from ..io.formats import suffix_of
from ..plan import method_asked_for, output_grid
from ..request import Request
from ..runtime.locks import writing_in
from ..runtime.records import read_record, write_record
from ..volume.grid import ANISOTROPY, Grid
from . import console
from .cohort_table import HEADINGS, save_table
from .fingerprint import fingerprint
from .main import describe_error, is_users_error
from .task import Task, open_inputs

Row = tuple[str, str, str, str]
_RECORDS = ".superres"
_FINE_MM = 1.3
"""The widest voxels of a scan that is left alone, if they are about cubic."""


def run_cohort(arguments: argparse.Namespace, request: Request) -> int:
    method_asked_for(request, 1)
    folder = Path(arguments.output)
    if suffix_of(folder) or folder.is_file():
        raise SuperResolutionError(f"with --each the output is a folder, not {folder}; choose the format with --format")
    inputs = [Path(path) for path in arguments.inputs]
    scans = _named_scans(inputs, folder)
    is_bids = len(inputs) == 1 and bids.is_data_set(inputs[0])
    is_derivative = is_bids and arguments.format in (None, "nii", "nii.gz")
    chosen = [scan for scan, name in scans.items() if _is_included(scan, name, arguments.include)]
    if not chosen:
        raise SuperResolutionError(f"none of the {len(scans)} scans matches --include {' or '.join(arguments.include)}")

    def treat(scan: Path, label: str) -> tuple[str, str]:
        name = scans[scan]
        is_selective = is_bids and not arguments.all
        if is_selective and (reason := bids.reason_to_leave(scan.relative_to(inputs[0]))):
            return "left alone", reason
        sources = open_inputs([str(scan)], arguments)
        if is_selective and not arguments.like and _is_fine(sources[0].grid, request):
            return "left alone", "already fine"
        # Release 0.1.0 kept the raw names, and a cohort that it began goes on under them.
        if is_derivative and not (folder / _RECORDS / f"{name}.{arguments.format or 'nii.gz'}.json").exists():
            name = derivative_name(name)
        return _enlarge(scan, sources, name, list(scans), arguments, request, label)

    rows: list[Row] = []
    with nullcontext() if arguments.dry_run else writing_in(folder):
        try:
            for number, scan in enumerate(chosen, 1):
                rows.append(_attempted(scan, partial(treat, scan, f"{number}/{len(chosen)}")))
        finally:
            rows += [(str(scan), "not done", "", "") for scan in chosen[len(rows) :]]
            counts = Counter(row[1] for row in rows)
            if not arguments.quiet:
                console.say("\n" + console.table([HEADINGS, *rows]))
                console.say(", ".join(f"{count} {status}" for status, count in counts.items()))
            if not arguments.dry_run:
                if is_derivative:
                    describe_derivative(folder)
                saved = [_as_saved(row, scan, scans[scan], folder) for row, scan in zip(rows, chosen, strict=True)]
                save_table(saved, folder / "logs" if is_derivative else folder)
    return 1 if counts["failed"] else 0


def _attempted(scan: Path, work: Callable[[], tuple[str, str]]) -> Row:
    started = time.monotonic()
    try:
        status, detail = work()
    except Exception as error:  # whatever one scan does, the others are still wanted
        cause = "" if is_users_error(error) else f"{type(error).__name__}: "
        status, detail = "failed", cause + describe_error(error)
        print(console.printable(f"superres: {scan}: {detail}"), file=sys.stderr)
    return str(scan), status, f"{time.monotonic() - started:.1f}", detail


def _as_saved(row: Row, scan: Path, name: Path, folder: Path) -> Row:
    """The table travels with the results, so it says nothing of the folders above them or above the scans."""
    detail = row[3].replace(str(scan), name.as_posix()) if row[1] == "failed" else row[3]
    for above in (folder.resolve(), folder):
        detail = re.sub(rf"(?<!\S){re.escape(f'{above}{os.sep}')}", "", detail)
    return name.as_posix(), row[1], row[2], detail


def _is_included(scan: Path, name: Path, patterns: Sequence[str]) -> bool:
    texts = scan.name, name.name, name.as_posix(), name.with_name(scan.name or name.name).as_posix()
    return not patterns or any(fnmatchcase(text, pattern) for text in texts for pattern in patterns)


def _is_fine(grid: Grid, request: Request) -> bool:
    if request.scale is not None or request.spacing:
        return bool((output_grid(grid, request).spacing > 0.99 * grid.spacing).all())
    return bool(grid.spacing.max() <= min(_FINE_MM, (ANISOTROPY - 1e-3) * grid.spacing.min()))


def _enlarge(
    scan: Path,
    sources: list[io.Source],
    name: Path,
    cohort: list[Path],
    arguments: argparse.Namespace,
    request: Request,
    label: str,
) -> tuple[str, str]:
    folder = Path(arguments.output)
    tilted = not holds_grid("any.nii", sources[0].grid, sources[0].forms)
    # Release 0.1.0 chose NRRD for any shear, however slight.
    tilted |= sources[0].grid.is_sheared and (folder / _RECORDS / f"{name}.nrrd.json").exists()
    kind = arguments.format or ("nrrd" if tilted and not arguments.straighten else "nii.gz")
    output = f"{folder / name}{os.sep}" if kind == "dicom" else f"{folder / name}.{kind}"
    record, job = folder / _RECORDS / f"{name}.{kind}.json", fingerprint(scan, arguments, request)
    earlier = read_record(record)
    is_same_job = earlier is not None and job.is_in(earlier)
    if Path(output).exists():
        if earlier and is_same_job and not arguments.overwrite:
            if earlier.algorithm is not None:
                return "skipped", output
            if _is_on_the_grid(output, sources[0], arguments, request):
                return "skipped", f"{output} (by version 0.1.0; --overwrite computes it again)"
        io.check_destination(output, inputs=cohort, overwrite=True)
        if not arguments.overwrite:
            raise SuperResolutionError(
                f"{output} exists, from another input or other options; replace it with --overwrite"
            )
    if arguments.dry_run:
        return "to do", output
    if not is_same_job:  # or a kill after the output is replaced would leave it with the old job's record
        record.unlink(missing_ok=True)
    Task([str(scan)], output, arguments, request).run(sources, label)
    write_record(record, job, job.algorithm)
    return "done", output


def _is_on_the_grid(output: str, source: io.Source, arguments: argparse.Namespace, request: Request) -> bool:
    """A record of format 1 cannot always vouch for the options, nor for how its release understood the input."""
    found = io.open_source(output).grid
    wanted = output_grid(io.straightened_for(source, output, always=arguments.straighten).grid, request)
    has_size = arguments.region is not None or found.voxel_count == wanted.voxel_count
    return has_size and np.allclose(found.spacing, wanted.spacing, rtol=1e-3, atol=0)


def _named_scans(inputs: list[Path], folder: Path) -> dict[Path, Path]:
    """Each scan, with its output's name: its path below the inputs' common folder, less the extension."""
    results = folder.resolve()
    scans = []
    for path in inputs:
        if path.resolve() == results:
            raise SuperResolutionError(
                f"the output folder {folder} is an input; choose another, which may lie inside it"
            )
        found = io.find_volumes(path) if path.is_dir() else [path]
        inside = path.resolve() in results.parents
        scans += [scan for scan in found if not (inside and scan.resolve().is_relative_to(results))]
    if not scans:
        raise SuperResolutionError(f"no scans were found in {', '.join(map(str, inputs))}")

    def absolute(path: Path) -> Path:
        return Path(os.path.abspath(path))  # noqa: PTH100 (links keep their own names)

    scans = list({absolute(scan): scan for scan in scans}.values())
    # From what was named and not from what was found, so that names stay the same when scans are added.
    folders = [absolute(path).parent if path in scans else absolute(path) for path in inputs]
    full = {scan: Path(below_common_folder(absolute(scan), folders)) for scan in scans}
    short = {scan: name.with_name(name.name[: len(name.name) - len(suffix_of(name))]) for scan, name in full.items()}
    uses = Counter(str(name).casefold() for name in short.values())
    return {scan: short[scan] if uses[str(short[scan]).casefold()] == 1 else full[scan] for scan in scans}


def below_common_folder(path: PurePath, folders: Sequence[PurePath]) -> PurePath:
    """On Windows, folders on several drives have none in common; then the drive's name comes first."""
    for root in (folders[0], *folders[0].parents):
        if all(folder.is_relative_to(root) for folder in folders):
            return path.relative_to(root)
    return type(path)(*re.findall(r"[^\\/:?]+", path.drive), *path.parts[1:])
