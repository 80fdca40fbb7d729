"""Enlarge a scan, merge several scans of one subject, or with --each enlarge many scans one by one."""

from __future__ import annotations

import argparse
import dataclasses
import errno
import os
from pathlib import Path
from typing import Any

from ..errors import SuperResolutionError
from ..request import BASELINES, CONTENTS, INR_PARTS, INR_PRESETS, METHODS, PROFILES, Request
from . import options

_COHORT_FORMATS = ("nii.gz", "nii", "nrrd", "mha", "tif", "ome.zarr", "dicom")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="NIfTI, NRRD, MHA, MGZ, MINC, TIFF, OME-Zarr, or a DICOM folder or zip",
    )
    add("-o", "--output", required=True, help=".nii.gz, .nii, .nrrd, .mha, .tif, .ome.zarr, or NAME/ for DICOM")
    add("--each", action="store_true", help="enlarge every scan in the INPUT files and folders into the folder OUTPUT")
    parser.set_defaults(subjects=())
    add_options(parser)


def add_options(parser: argparse.ArgumentParser) -> None:
    """All but those that name the input and the output."""
    add = parser.add_argument
    add("--overwrite", action="store_true", help="replace an existing output")
    add("-q", "--quiet", action="store_true", help="show only errors")

    add = parser.add_argument_group(
        "target", "By default thick slices become isotropic and other scans double."
    ).add_argument
    add("--scale", type=options.numbers, metavar="N|I,J,K", help="make the axes this many times finer")
    add("--spacing", type=options.spacing, default=(), metavar="MM|I,J,K", help="the output's spacing")
    add("--like", action=options.Once, metavar="FILE", help="take the output's grid from this volume")
    add(
        "--region",
        type=options.region,
        metavar="I:I,J:J,K:K|FILE",
        help="only these input voxels, or a Slicer ROI (.mrk.json)",
    )

    add = parser.add_argument_group("the rest of the exam").add_argument
    add(
        "--guide",
        action="append",
        default=[],
        metavar="FILE",
        help="another contrast of the same person, fine or thick in another plane, that lends its edges; repeatable",
    )
    add("--sharpen-guides", action="store_true", help="also write each guide's own sharp result, on the same grid")
    add("--labels", metavar="FILE", action="append", default=[], help="a label map to carry along; repeatable")
    add("--content", choices=CONTENTS, default="auto", help="what the input is; auto goes by its voxels")

    add = parser.add_argument_group("method").add_argument
    add(
        "--method",
        choices=METHODS + BASELINES,
        default="auto",
        help="auto is mtvnet for one CT or MRI, and the untrained edge prior for crossing series or with a guide",
    )
    options.add_device(add)
    add("--weights", metavar="FILE", help="MTVNet weights in place of the built-in ones, which are 'shipped'")
    add("--adapt-minutes", type=float, default=0.0, metavar="N", help="first fine-tune MTVNet on the scan itself")
    add("--exact", action="store_true", help="run MTVNet without the shortcuts that change its result slightly")
    add(
        "--no-slice-correction",
        dest="slice_correction",
        action="store_false",
        help="take every slice where and as bright as it was stored; series are still aligned as wholes",
    )
    add("--inr-preset", choices=INR_PRESETS, default="default", help="paper is the published recipe, for comparison")
    add(
        "--inr-without",
        choices=INR_PARTS,
        action="append",
        default=[],
        help="leave a part out of the field; repeatable",
    )

    add = parser.add_argument_group("inputs", "Give each of these once for all inputs, or once an input.").add_argument
    each: dict[str, Any] = {"action": "append", "default": []}
    add("--profile", choices=PROFILES, help="the scan's blur along the axes being enlarged", **each)
    add(
        "--thickness",
        type=float,
        metavar="MM",
        help="slice thickness, if not the header's or the spacing",
        **each,
    )
    add("--mask", metavar="FILE", help="align several scans by the part where this volume is not zero", **each)
    add("--input-spacing", type=options.spacing, metavar="MM|I,J,K", help="replaces the input's own spacing", **each)
    add("--series", metavar="N", help="which series of a folder; several of one folder are merged", **each)
    add("--channel", metavar="N|grey", help="which value of a colour image, from 0", **each)

    add = parser.add_argument_group("output").add_argument
    tilt = parser.add_mutually_exclusive_group().add_argument
    tilt("--straighten", action="store_true", help="give a tilted scan's result a rectangular grid (the default)")
    tilt("--keep-tilt", action="store_true", help="keep the scan's sheared grid; for .nrrd, .mha and DICOM")
    add("--modality", choices=("CT", "MR"), help="label for DICOM made from other formats")
    add("--uncertainty", action="store_true", help="also write each voxel's expected error, as NAME_uncertainty")
    add("--transforms", action="store_true", help="also write the poses of merged series and slices as ITK transforms")
    add("--report", nargs="?", const=True, metavar="PAGE.html", help="also write a page that shows input and result")

    add = parser.add_argument_group("cohorts").add_argument
    add("--format", choices=_COHORT_FORMATS, help="of the outputs (default nii.gz, and nrrd for a tilted scan)")
    add(
        "--include",
        metavar="PATTERN",
        help="only scans whose name, path or series description matches, such as '*_T2w*'",
        **each,
    )
    add("--all", action="store_true", help="also fine scans, localisers, phase, field maps and derivatives")
    add("--dry-run", action="store_true", help="list what would be done, and write nothing")

    add = parser.add_argument_group(
        "larger than memory", ".ome.zarr is written block by block, and resumes."
    ).add_argument
    add("--workers", type=options.count, metavar="N", help="worker processes on this computer (default: one a GPU)")
    add("--scheduler", metavar="ADDRESS", help="run the blocks on this Dask cluster, which must share the files")
    add("--block-size", type=options.block_edge, metavar="N", help="a block's edge in output voxels (default 384)")


def run(arguments: argparse.Namespace) -> int:
    arguments.inputs, arguments.labels = options.expanded(arguments.inputs), options.expanded(arguments.labels)
    # The region and the grid are filled in later, because they depend on the files.
    names = {field.name for field in dataclasses.fields(Request)} - {"region"}
    request = Request(**{name: value for name, value in vars(arguments).items() if name in names})
    if arguments.format and not arguments.each:
        raise SuperResolutionError("--format belongs to --each; a single output's format follows from its name")
    if (arguments.include or arguments.all or arguments.dry_run) and not arguments.each:
        raise SuperResolutionError("--include, --all and --dry-run belong to --each")
    if arguments.each and isinstance(arguments.report, str):
        raise SuperResolutionError("with --each, each page is named after its result; give --report alone")
    if arguments.workers and arguments.scheduler:
        raise SuperResolutionError("give --workers or --scheduler, not both")
    if arguments.each and arguments.mask:
        raise SuperResolutionError("--mask belongs to the merging of scans, and --each merges none")
    if arguments.each and (arguments.guide or arguments.labels):
        raise SuperResolutionError("--guide and --labels belong to one scan, and cannot be given with --each")
    if arguments.like and (arguments.scale is not None or arguments.spacing):
        raise SuperResolutionError("--like sets the whole grid; give no --scale or --spacing with it")
    for file in (request.weights, *arguments.mask, *arguments.guide, arguments.like, *arguments.labels):
        if file and not Path(file).exists():
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), file)

    if arguments.each:
        from .cohort import Cohort

        return Cohort(arguments, request).run()
    from .task import Task

    Task(arguments.inputs, arguments.output, arguments, request).run()
    return 0
