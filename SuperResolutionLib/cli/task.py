"""One job from files to a file. Every refusal comes before any voxel is computed."""

from __future__ import annotations

import argparse
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .. import io
from ..errors import SuperResolutionError, TooLargeError
from ..frames import Report, plan_frames, run_frames
from ..io.destination import check_capacity, output_format
from ..io.lazy import missing_package
from ..io.regrid import straight_grid, straightened
from ..large import fits_blocks
from ..plan import Plan
from ..request import Request
from ..runtime.progress import Progress, part_of
from ..volume.grid import Grid
from . import console
from .fingerprint import fingerprint
from .region import region_corners


class Task:
    def __init__(self, inputs: Sequence[str], output: str, arguments: argparse.Namespace, request: Request) -> None:
        self.inputs, self.output, self.arguments, self.request = inputs, output, arguments, request

    def run(self, sources: list[io.Source] | None = None, label: str = "") -> None:
        started, arguments = time.monotonic(), self.arguments
        files = [file for file in (*self.inputs, arguments.mask, arguments.weights) if file]
        io.check_destination(self.output, inputs=files, overwrite=arguments.overwrite)
        sources = sources or open_inputs(self.inputs, arguments)
        mask = io.read_volume(arguments.mask) if arguments.mask else None
        request = self.request
        if arguments.region:
            request = replace(request, region=tuple(region_corners(arguments.region, sources[0].grid)))
        # The result lies on the first input's axes, so no other input needs straightening.
        grids = [straight_grid(sources[0].grid) if arguments.straighten else sources[0].grid]
        plan = plan_frames(sources, request, grids + [source.grid for source in sources[1:]])
        in_blocks = self._choose_path(plan, could=mask is None and fits_blocks(sources, request, plan))
        # A block-wise run checks the disk itself, since it may have written most of the result already.
        notes = check_capacity(self.output, plan.grid, sources[0].dtype, len(sources[0].frames), share=not in_blocks)

        for source in sources:
            self._say(f"{source.name}: {_describe(source.grid, len(source.frames))}", *source.notes)
        with console.progress_bar(label, shown=not arguments.quiet) as progress:
            progress(0.0, "Reading")
            if grids[0] is not sources[0].grid:
                sources[0] = replace(sources[0], frames=tuple(map(straightened, sources[0].in_memory().frames)))
            if in_blocks:
                report = self._run_in_blocks(sources[0], request, progress)
            else:
                # For a region, only the part that is needed is read from a file that allows it.
                sources = [
                    source if request.region and source.random_access else source.in_memory() for source in sources
                ]
                result, report = run_frames(sources, request, part_of(progress, 0.0, 0.99), mask)
                progress(0.99, "Writing")
                io.write_source(result, self.output, overwrite=arguments.overwrite, modality=arguments.modality)
        self._say(*report.notes, *notes, *_stack_lines(report))
        method = f"{report.method} ({report.weights})" if report.weights else report.method
        self._say(
            f"Wrote {self.output}: {_describe(plan.grid, len(sources[0].frames))}, "
            f"by {method} on {report.device} in {time.monotonic() - started:.1f} s"
        )

    def _choose_path(self, plan: Plan, could: bool) -> bool:
        """Whether to work block by block. Refuses a job that fits neither way."""
        if could and output_format(self.output) == "OME-Zarr":
            return True
        if self.arguments.workers or self.arguments.scheduler or self.arguments.block_size:
            raise SuperResolutionError(
                "--workers, --scheduler and --block-size are for enlarging one 3D scan into .ome.zarr with MTVNet, "
                "without adapting and with no axis made coarser"
            )
        try:
            plan.check_memory()
        except TooLargeError as error:
            if not could:
                raise
            raise TooLargeError(f"{error}, or write it block by block with -o NAME.ome.zarr") from None
        return False

    def _run_in_blocks(self, source: io.Source, request: Request, progress: Progress) -> Report:
        try:
            from ..large.driver import enlarge_in_blocks
        except ModuleNotFoundError as error:
            raise missing_package(error, "writing OME-Zarr") from error
        arguments = self.arguments
        return enlarge_in_blocks(
            source.frames[0],
            request,
            self.output,
            fingerprint(self.inputs[0], arguments, request),
            progress,
            overwrite=arguments.overwrite,
            workers=arguments.workers,
            scheduler=arguments.scheduler,
            block_edge=arguments.block_size,
        )

    def _say(self, *lines: str) -> None:
        if lines and not self.arguments.quiet:
            console.say("\n".join(map(console.printable, lines)))


def open_inputs(inputs: Sequence[str], arguments: argparse.Namespace) -> list[io.Source]:
    """Headers only. One folder with several --series stands for that many inputs."""
    paths = list(inputs) * len(arguments.series) if len(inputs) == 1 and arguments.series else inputs
    choices = {
        name: _one_each(name, getattr(arguments, name), len(paths)) for name in ("input_spacing", "series", "channel")
    }
    sources = [
        io.open_source(path, **{name: each[n] for name, each in choices.items()}) for n, path in enumerate(paths)
    ]
    patients = {source.dicom.get("PatientID") for source in sources if source.dicom is not None}
    if len(patients - {None, ""}) > 1:
        raise SuperResolutionError(
            "the inputs belong to different patients and cannot be merged; to enlarge each by itself, use --each"
        )
    return sources


def _one_each(name: str, values: list[Any], count: int) -> list[Any]:
    if len(values) not in (0, 1, count):
        option = "--" + name.replace("_", "-")
        raise SuperResolutionError(f"{option} is given {len(values)} times for {count} input(s); give one, or one each")
    return values if len(values) == count else (values or [None]) * count


def _describe(grid: Grid, frame_count: int) -> str:
    size, spacing = " x ".join(map(str, grid.size_ijk)), " x ".join(f"{mm:.4g}" for mm in grid.spacing_ijk)
    return f"{size} voxels of {spacing} mm" + (f", {frame_count} frames" if frame_count > 1 else "")


def _stack_lines(report: Report) -> list[str]:
    if len(report.stacks) < 2:
        return [f"Scanned again, the result misses the input by {s.misfit:.2%} of its range." for s in report.stacks]
    rows = [(s.name, f"{s.rotation_degrees:.2f}", f"{s.translation_mm:.2f}", f"{s.misfit:.2%}") for s in report.stacks]
    return console.table([("stack", "turned (degrees)", "moved (mm)", "misfit"), *rows]).split("\n")
