"""One job from files to a file. Every refusal comes before any voxel is computed."""

from __future__ import annotations

import argparse
import copy
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from .. import io, provenance
from ..errors import SuperResolutionError, TooLargeError
from ..inputs import Inputs
from ..io.companions import Companions
from ..io.destination import check_capacity, output_format
from ..io.lazy import missing_package
from ..io.segmentation import open_segmentation, segmentation_of, segments_in, write_segmentation
from ..plan import Plan, on_grid, plan_for
from ..request import Request
from ..result import Result
from ..runtime.atomic import check_not_held
from ..runtime.progress import part_of
from ..volume.grid import Grid
from ..volume.volume import Volume
from . import console
from .fingerprint import fingerprint
from .outputs import guide_outputs, label_outputs, page_output, transforms_output, uncertainty_output
from .region import region_corners

_METHOD_NAMES = {"edge": "the edge prior", "inr": "inr", "labels": "shape-based interpolation"}
_METHOD_NAMES |= {"linear": "linear interpolation", "spline": "B-spline interpolation"}

_MERGE_COLUMNS = {
    "series": "{0.name}",
    "rotation (degrees)": "{0.rotation_degrees:.2f}",
    "translation (mm)": "{0.translation_mm:.2f}",
    "slice motion": "{0.slice_rotation_degrees:.2f} deg, {0.slice_translation_mm:.2f} mm",
    "deformation (mm)": "{0.deformation_mm:.2f}",
    "outlier slices": "{0.slices_down_weighted}",
    "residual": "{0.residual:.2%}",
    "over noise": "{0.residual_over_noise:.1f}",
}


class Task:
    def __init__(self, inputs: Sequence[str], output: str, arguments: argparse.Namespace, request: Request) -> None:
        self.inputs, self.output, self.arguments, self.request = inputs, output, arguments, request

    def run(self, sources: list[io.Source] | None = None, label: str = "") -> None:
        arguments, files = self.arguments, self._input_files()
        io.check_destination(self.output, inputs=files, overwrite=arguments.overwrite)
        label_paths = label_outputs(self.output, arguments.labels, files, arguments.overwrite)
        with io.claimed(self.output):
            self._run(sources or open_inputs(self.inputs, arguments), label_paths, label)

    def _input_files(self) -> list[str]:
        arguments = self.arguments
        others = (*arguments.mask, self.request.weights, *arguments.guide, arguments.like, *arguments.labels)
        return [file for file in (*self.inputs, *others) if file]

    def _run(self, sources: list[io.Source], label_paths: list[Path], label: str) -> None:
        started, arguments = time.monotonic(), self.arguments
        masks = [io.read_volume(file, beside=sources) for file in arguments.mask]
        guide_sources = [_open_3d(file, sources) for file in arguments.guide]
        guides = [source.frames[0] for source in guide_sources]
        sharpened = arguments.guide if self.request.sharpen_guides else []
        guide_paths = guide_outputs(self.output, sharpened, self._input_files(), arguments.overwrite, label_paths)
        labels = [open_segmentation(file, sources, *arguments.input_spacing[:1]) for file in arguments.labels]
        sources[0], request = self._placed(sources[0])
        first, inputs = sources[0], Inputs([source.frames for source in sources], masks, guides, labels)
        plan = plan_for(inputs, request)
        companions = Companions(self.output, self.inputs[0], first, plan.grid)
        page = page_output(self.output, arguments.report, arguments.overwrite) if arguments.report else None
        transforms = transforms_output(self.output, arguments.overwrite) if arguments.transforms else None
        uncertainty = None
        if request.uncertainty and plan.algorithm:
            taken = [*label_paths, *map(Path, guide_paths)]
            uncertainty = uncertainty_output(self.output, self._input_files(), taken, arguments.overwrite)
        for written in filter(None, (self.output, *label_paths, companions.record, page, transforms, uncertainty)):
            check_not_held(written)
        in_blocks = self._is_in_blocks(plan)
        # A block-wise run checks the disk itself, since it may have written most of the result already.
        share = 0 if in_blocks else 1 + bool(uncertainty) * 4 / first.dtype.itemsize
        notes = check_capacity(self.output, plan.grid, first.dtype, len(first.frames), share, first.forms)

        for source, name in zip(guide_sources, guide_paths, strict=False):
            notes += check_capacity(name, plan.grid, source.dtype, forms=first.forms)

        for source in sources:
            self._say(f"{source.name}: {_describe(source.grid, len(source.frames))}", *source.notes)
        with console.progress_bar(label, shown=not arguments.quiet) as progress:
            progress(0.0, "Reading")
            from .. import pipeline  # it brings scipy, so refusals come first

            with self._zarr_sink(request, uncertainty) if in_blocks else nullcontext() as sink:
                result = pipeline.run(plan, inputs, sink, part_of(progress, 0.0, 0.99), keep_difference=bool(page))
            if not in_blocks:
                progress(0.99, "Writing")
                merged = [source.dicom for source in sources[1:] if source.dicom is not None]
                frames = tuple(replace(frame, header=first.frames[0].header) for frame in result.frames)
                made = replace(first, frames=frames, notes=(), dicom_merged=merged)
                if plan.method == "labels" and self.output.lower().endswith(".seg.nrrd"):
                    named = segmentation_of(made, segments_in(self.inputs[0]))
                    write_segmentation(named, Path(self.output), self.output, overwrite=arguments.overwrite)
                else:
                    io.write_source(made, self.output, overwrite=arguments.overwrite, modality=arguments.modality)
                if uncertainty:
                    deviations = made.as_uncertainty(result.uncertainty)
                    io.write_source(deviations, uncertainty, overwrite=arguments.overwrite, modality=arguments.modality)
            for source, sharp, name in zip(guide_sources, result.sharp_guides, guide_paths, strict=False):
                made = _aligned_to(first, source, sharp)
                io.write_source(made, name, overwrite=arguments.overwrite, modality=arguments.modality)
            for carried, path in zip(result.labels, label_paths, strict=True):
                write_segmentation(carried, path, self.output, forms=first.forms, overwrite=arguments.overwrite)
        roles = {each.name: f"label map {number}" for number, each in enumerate(labels, 1)}
        roles |= {mask.name: "the mask" for mask in masks}
        roles |= dict.fromkeys((self.output, Path(self.output).name), "the output")
        all_notes = [*(note for source in sources for note in source.notes), *result.notes, *notes]
        record = provenance.describe(replace(result, notes=all_notes), plan, inputs, roles)
        if transforms:
            from ..io.transforms import write_poses

            write_poses(result.poses, transforms)
        if page:
            from ..evaluation.result_page import write_result_page

            write_result_page(first.frames[0], result, record, page)
        further = [Path(path) for path in (*guide_paths, *label_paths, uncertainty, transforms, page) if path]
        companions.write(record, further, kept=self._input_files() if arguments.overwrite else None)

        self._say(*result.notes, *notes, *companions.notes, *_scan_lines(result), *_guide_lines(result))
        self._say(*(f"Wrote {path}" for path in further))
        method = f"{result.method} ({result.weights})" if result.weights else _METHOD_NAMES[result.method]
        self._say(
            f"Wrote {self.output}: {_describe(plan.grid, len(first.frames))}, "
            f"by {method} on {result.device} in {time.monotonic() - started:.1f} s"
            + "".join(f"; {scan.name} is mostly left out" for scan in result.scans if scan.is_mostly_left_out)
        )

    def _placed(self, first: io.Source) -> tuple[io.Source, Request]:
        """The first input, and the request with its region and its grid."""
        arguments, request = self.arguments, self.request
        if arguments.region:
            request = replace(request, region=tuple(region_corners(arguments.region, first.grid)))
        if arguments.like:
            reference = io.open_source(arguments.like, beside=[first])
            # With the reference's forms, a NIfTI result lies on it in every program.
            return replace(first, forms=reference.forms or first.forms), on_grid(request, reference.grid)
        return first, request

    def _is_in_blocks(self, plan: Plan) -> bool:
        """Refuses a job that fits neither in blocks nor in memory."""
        if plan.by_blocks and not self.arguments.report and output_format(self.output) == "OME-Zarr":
            return True
        if self.arguments.workers or self.arguments.scheduler or self.arguments.block_size:
            raise SuperResolutionError(
                "--workers, --scheduler and --block-size are for a 3D result in .ome.zarr, "
                "without label maps, --report, --sharpen-guides, --like on other axes, "
                "adapting or the paper's INR recipe"
            )
        try:
            plan.check_memory()
        except TooLargeError as error:
            if not plan.by_blocks:
                raise
            raise TooLargeError(f"{error}, or write it block by block with -o NAME.ome.zarr") from None
        return False

    def _zarr_sink(self, request: Request, uncertainty: str | None) -> AbstractContextManager[Any]:
        try:
            from ..io.zarr.sink import zarr_sink
            from ..runtime.executors import Executor
        except ModuleNotFoundError as error:
            raise missing_package(error, "writing OME-Zarr") from error
        arguments = self.arguments
        return zarr_sink(
            self.output,
            fingerprint(self.inputs, arguments, request),
            Executor(request.device, arguments.workers, arguments.scheduler),
            overwrite=arguments.overwrite,
            block_edge=arguments.block_size,
            uncertainty=Path(uncertainty) if uncertainty else None,
        )

    def _say(self, *lines: str) -> None:
        if lines and not self.arguments.quiet:
            console.say("\n".join(map(console.printable, lines)))


def open_inputs(inputs: Sequence[str], arguments: argparse.Namespace) -> list[io.Source]:
    """Headers only. One folder with several --series stands for that many inputs."""
    paths = list(inputs) * len(arguments.series) if len(inputs) == 1 and arguments.series else inputs
    sources: list[io.Source] = []
    for path, choices in zip(paths, input_choices(arguments, len(paths)), strict=True):
        sources.append(io.open_source(path, beside=sources[:1], **choices))
    return sources


def input_choices(arguments: argparse.Namespace, count: int) -> list[dict[str, Any]]:
    """The options of `open_source` for each input."""
    given = {name: _one_each(name, getattr(arguments, name), count) for name in ("input_spacing", "series", "channel")}
    return [{name: each[n] for name, each in given.items()} for n in range(count)]


def _open_3d(path: str, scans: Sequence[io.Source]) -> io.Source:
    source = io.open_source(path, beside=scans)
    if len(source.frames) > 1:
        raise SuperResolutionError(f"{source.name} is 4D; a guide is a single 3D volume")
    return source


def _aligned_to(first: io.Source, guide: io.Source, sharp: Volume) -> io.Source:
    """A guide's result keeps its own description, and lies in the first input's space."""
    dicom = copy.deepcopy(guide.dicom)
    if dicom is not None:
        dicom.FrameOfReferenceUID = first.dicom.get("FrameOfReferenceUID", "") if first.dicom is not None else ""
    frames = (replace(sharp, header=guide.frames[0].header),)
    return replace(guide, frames=frames, notes=(), forms=first.forms, dicom=dicom)


def _one_each(name: str, values: list[Any], count: int) -> list[Any]:
    if len(values) not in (0, 1, count):
        option = "--" + name.replace("_", "-")
        raise SuperResolutionError(f"{option} is given {len(values)} times for {count} input(s); give one, or one each")
    return values if len(values) == count else (values or [None]) * count


def _describe(grid: Grid, frame_count: int) -> str:
    size, spacing = " x ".join(map(str, grid.size_ijk)), " x ".join(f"{mm:.4g}" for mm in grid.spacing_ijk)
    return f"{size} voxels of {spacing} mm" + (f", {frame_count} frames" if frame_count > 1 else "")


def _guide_lines(result: Result) -> list[str]:
    return [
        f"The guide {guide.name} was rotated by {guide.rotation_degrees:.1f} degrees and moved by "
        f"{guide.translation_mm:.1f} mm; it explains {guide.explained:.0%} of the scan's detail."
        for guide in result.guides
    ]


def _scan_lines(result: Result) -> list[str]:
    if not (scans := result.scans):
        return []
    if len(scans) == 1:
        return [
            scans[0].profile,
            f"Scanned again, the result misses the input by {scans[0].residual:.2%} of its range.",
        ]
    rows = [[cell.format(scan) for cell in _MERGE_COLUMNS.values()] for scan in scans]
    kept = ["" if scan.kept is None else f"{scan.kept:.0%}" for scan in scans]
    table = console.table(
        [[*_MERGE_COLUMNS, "detail kept"], *([*row, share] for row, share in zip(rows, kept, strict=True))]
    )
    return [*(f"{scan.name}: {scan.profile}" for scan in scans), *table.split("\n")]
