"""Enlarge the scans of a BIDS data set into a derivative. Commands for different subjects may run at the same time."""

from __future__ import annotations

import argparse
from pathlib import Path

from ..errors import SuperResolutionError
from . import run as run_command


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs=1, metavar="BIDS_DIR")
    add("output", metavar="OUTPUT_DIR")
    add("level", choices=("participant",), help="there is nothing to compute for a group")
    add(
        "--participant_label",
        "--participant-label",
        dest="subjects",
        nargs="+",
        action="extend",
        default=[],
        metavar="LABEL",
        help="only these subjects, with or without sub-",
    )
    parser.set_defaults(each=True)
    run_command.add_options(parser)


def run(arguments: argparse.Namespace) -> int:
    from ..io.bids.layout import DESCRIPTION, is_data_set

    del arguments.level
    if not is_data_set(folder := Path(arguments.inputs[0])):
        raise SuperResolutionError(f"{folder} has no {DESCRIPTION}, so it is no BIDS data set; use `run --each`")
    arguments.subjects = sorted({f"sub-{label.removeprefix('sub-')}" for label in arguments.subjects})
    if missing := set(arguments.subjects) - {entry.name for entry in folder.iterdir() if entry.is_dir()}:
        raise SuperResolutionError(f"{folder} has no {' and no '.join(sorted(missing))}")
    return run_command.run(arguments)
