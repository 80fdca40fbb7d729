"""Many scans, each enlarged by itself, into one folder."""

from __future__ import annotations

import argparse
import os
import re
import sys
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePath

import numpy as np

from .. import io
from ..errors import SuperResolutionError
from ..io.destination import holds_grid
from ..io.formats import suffix_of
from ..plan import choose_method, output_grid
from ..request import Request
from ..runtime.locks import writing_in
from ..runtime.records import read_record, write_record
from . import console
from .fingerprint import fingerprint
from .main import describe_error, is_users_error
from .task import Task, open_inputs

_RECORDS = ".superres"


def run_cohort(arguments: argparse.Namespace, request: Request) -> int:
    choose_method(request, 1)
    folder = Path(arguments.output)
    if suffix_of(folder) or folder.is_file():
        raise SuperResolutionError(f"with --each the output is a folder, not {folder}; choose the format with --format")
    scans = _named_scans([Path(path) for path in arguments.inputs], folder)
    with writing_in(folder):
        return _enlarge_all(scans, arguments, request)


def _enlarge_all(scans: dict[Path, Path], arguments: argparse.Namespace, request: Request) -> int:
    rows = []
    try:
        for number, (scan, name) in enumerate(scans.items(), 1):
            started = time.monotonic()
            try:
                status, detail = _enlarge(scan, name, list(scans), arguments, request, f"{number}/{len(scans)}")
            except Exception as error:  # whatever one scan does, the others are still wanted
                cause = "" if is_users_error(error) else f"{type(error).__name__}: "
                status, detail = "failed", cause + describe_error(error)
                print(console.printable(f"superres: {scan}: {detail}"), file=sys.stderr)
            rows.append((str(scan), status, f"{time.monotonic() - started:.1f}", detail))
    finally:
        rows += [(str(scan), "not done", "", "") for scan in list(scans)[len(rows) :]]
        counts = Counter(row[1] for row in rows)
        if not arguments.quiet:
            console.say("\n" + console.table([("scan", "status", "seconds", "output or cause"), *rows]))
            console.say(", ".join(f"{count} {status}" for status, count in counts.items()))
    return 1 if counts["failed"] else 0


def _enlarge(
    scan: Path, name: Path, cohort: list[Path], arguments: argparse.Namespace, request: Request, label: str
) -> tuple[str, str]:
    folder = Path(arguments.output)
    sources = open_inputs([str(scan)], arguments)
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
