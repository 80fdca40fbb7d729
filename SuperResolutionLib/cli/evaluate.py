"""Score methods and weights against interpolation, on fine volumes.

Each volume is scanned coarsely in simulation, unless real coarse scans are given, and then restored. Writes
results.csv, structures.csv and report.html.
"""

from __future__ import annotations

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import SuperResolutionError
from ..request import METHODS, Request
from ..runtime.atomic import check_not_held
from ..runtime.progress import part_of
from ..training.run_folder import RECORD
from ..training.stored import read_record
from . import options
from .console import printable, progress_bar, say, table
from .degrade import add_scanner_arguments, degradations_from
from .main import describe_error, is_users_error

if TYPE_CHECKING:
    from ..evaluation.comparison import Comparison
    from ..evaluation.study import Study

_LABELS = {"auto": "Automatic", "mtvnet": "MTVNet", "inr": "INR", "edge": "Edge prior"}
_OUTPUTS = ("results.csv", "structures.csv", "report.html")
_SIMULATING = ("gap", "slice_motion", "header", "misalign", "deform", "guide_scale", "lesions")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", type=Path, nargs="+", metavar="FINE", help="fine volumes, or folders of them")
    add("-o", "--output", type=Path, required=True, metavar="FOLDER", help="for the tables and the page")
    add("--overwrite", action="store_true", help="replace them if they exist")
    each: dict[str, Any] = {"action": "append", "default": []}
    paths: dict[str, Any] = {"type": Path, "metavar": "PATH", **each}

    add = parser.add_argument_group(
        "what belongs to each fine volume", "A file for each, in order, or a folder of files with the same names."
    ).add_argument
    add("--coarse", help="a real coarse scan in the same place and units; several are merged", **paths)
    add("--coarse-spacing", type=options.spacing, metavar="MM|I,J,K", help="replaces those scans' own spacing")
    add("--guide", help="another contrast in the same place; repeatable", **paths)
    add("--mask", help="score only where this is not zero; one file may serve all", **paths)
    add("--labels", help="measure the surface and volume of each label's structure", **paths)

    add = parser.add_argument_group("what to compare with linear and B-spline interpolation").add_argument
    add("--method", choices=METHODS, help="may be repeated (default: auto, unless --weights is given)", **each)
    add("--weights", type=Path, metavar="FILE", help="may be repeated", **each)
    add("--told", action="store_true", help="tell the methods the scanner's profile")
    options.add_device(add)
    add_scanner_arguments(parser)

    add = parser.add_argument_group("the simulated exam", "Repeat --scale or --spacing to merge series.").add_argument
    add("--header", action="store_true", help="give each scan the header that a scanner would")
    add("--misalign", type=float, default=0.0, metavar="MM", help="move later series and guides, in mm and degrees")
    add("--deform", type=float, default=0.0, metavar="MM", help="bend later series smoothly by about so much")
    add("--guide-scale", type=options.numbers, metavar="I,J,K", help="scan each guide coarsely too, in order", **each)

    add = parser.add_argument_group("surfaces and volumes").add_argument
    add("--threshold", type=float, metavar="VALUE", help="measure what is brighter (default in CT: 300 HU, for bone)")
    add("--lesions", type=options.numbers, metavar="MM,...", help="insert round lesions of these diameters to measure")
    add("--lesion-contrast", type=float, default=0.25, metavar="SHARE", help="of the intensity range (default 0.25)")


def run(arguments: argparse.Namespace) -> int:
    outputs = [arguments.output / name for name in _OUTPUTS]
    if arguments.output.is_file():
        raise SuperResolutionError(f"{arguments.output} is a file; the tables and the page need a folder")
    if any(map(Path.exists, outputs)) and not arguments.overwrite:
        raise SuperResolutionError(f"{arguments.output} holds an evaluation; pass --overwrite to replace it")
    for path in outputs:
        check_not_held(path)
    if arguments.coarse and (given := [name for name in _SIMULATING if getattr(arguments, name)]):
        raise SuperResolutionError(
            f"--{given[0].replace('_', '-')} is for simulated scans, and --coarse gives real ones"
        )

    from ..evaluation import report
    from ..evaluation.cases import find_cases

    cases = find_cases(arguments.inputs, arguments.coarse, arguments.guide, arguments.mask, arguments.labels)
    study = _study(arguments)
    comparisons: list[Comparison] = []
    warnings = _seen_in_training(arguments.weights, [case.fine for case in cases])
    with progress_bar() as progress:
        for done, case in enumerate(cases):
            try:
                comparison = study.compare(case, part_of(progress, done / len(cases), (done + 1) / len(cases)))
            except Exception as error:
                if not is_users_error(error):
                    raise
                warnings.append(f"{case.name} was left out: {describe_error(error)}")
            else:
                comparisons.append(comparison)
                warnings += comparison.notes
    for warning in warnings:
        print(f"superres: {printable(warning)}", file=sys.stderr)
    if comparisons:
        notes = [*study.describe(), *["Only the voxels within the mask were scored."] * bool(arguments.mask)]
        report.write_csv(comparisons, outputs[0])
        report.write_structures_csv(comparisons, outputs[1])
        report.write_html(comparisons, notes + warnings, outputs[2])
        for rows in report.summary(comparisons):
            say(table([list(map(printable, row)) for row in rows]) + "\n")
        say(f"Wrote {', '.join(_OUTPUTS)} in {arguments.output}")
    return int(len(comparisons) < len(cases))


def _study(arguments: argparse.Namespace) -> Study:
    from ..evaluation.exams import Simulation
    from ..evaluation.lesions import Lesions
    from ..evaluation.study import Study

    series = degradations_from(arguments)
    if len(arguments.guide_scale) > len(arguments.guide):
        raise SuperResolutionError("--guide-scale is given more often than --guide")
    guides = [replace(series[0], scale=scale, spacing=(), slice_motion=0) for scale in arguments.guide_scale]
    simulation = Simulation(series, guides, arguments.header, arguments.misalign, arguments.deform)
    return Study(
        _requests(arguments),
        None if arguments.coarse else simulation,
        arguments.threshold,
        Lesions(arguments.lesions, arguments.lesion_contrast, arguments.seed) if arguments.lesions else None,
        arguments.input_spacing,
        arguments.coarse_spacing,
    )


def _requests(arguments: argparse.Namespace) -> dict[str, Request]:
    """By label. Bad weights and devices are refused here, and torch's start is kept out of the timings."""
    from ..networks.loading import load_model
    from ..reconstruction.device_choice import choose_device

    shared = {"profile": arguments.profile if arguments.told else "auto", "device": arguments.device}
    if arguments.coarse:  # a simulated scan states its thickness itself
        shared["thickness"] = arguments.thickness
    methods = arguments.method or ([] if arguments.weights else ["auto"])
    requests = {_LABELS[method]: Request(method=method, **shared) for method in methods}
    requests |= {f"MTVNet, {path}": Request(method="mtvnet", weights=str(path), **shared) for path in arguments.weights}
    choose_device(arguments.device)
    for request in requests.values():
        if request.method == "mtvnet":
            load_model(request.weights)
    return requests


def _seen_in_training(weights: list[Path], volumes: list[Path]) -> list[str]:
    warnings = []
    for path in weights:
        if (record := path.with_name(RECORD)).is_file():
            names = read_record(record)["volumes"]["training"]
            if seen := [name for name in names if any(v.resolve().as_posix().endswith(f"/{name}") for v in volumes)]:
                warnings.append(
                    f"{path} was trained on volumes named {', '.join(seen[:5])}; it may score too well there"
                )
    return warnings
