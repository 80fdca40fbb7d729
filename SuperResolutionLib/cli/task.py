"""One job from files to a file. Every refusal comes before any voxel is computed."""

from __future__ import annotations

import argparse
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

from .. import io
from ..errors import SuperResolutionError, TooLargeError
from ..io.destination import check_capacity, output_format
from ..io.lazy import missing_package
from ..plan import Plan, plan_for
from ..request import Request
from ..result import Result
from ..runtime.progress import part_of
from ..volume.grid import Grid
from . import console
from .fingerprint import fingerprint
from .region import region_corners

_METHOD_NAMES = {"edge": "the edge prior", "inr": "inr"}


class Task:
    def __init__(self, inputs: Sequence[str], output: str, arguments: argparse.Namespace, request: Request) -> None:
        self.inputs, self.output, self.arguments, self.request = inputs, output, arguments, request

    def run(self, sources: list[io.Source] | None = None, label: str = "") -> None:
        arguments = self.arguments
        files = [file for file in (*self.inputs, arguments.mask, arguments.weights) if file]
        io.check_destination(self.output, inputs=files, overwrite=arguments.overwrite)
        with io.claimed(self.output):
            self._run(sources or open_inputs(self.inputs, arguments), label)

    def _run(self, sources: list[io.Source], label: str) -> None:
        started, arguments = time.monotonic(), self.arguments
        mask = io.read_volume(arguments.mask) if arguments.mask else None
        request = self.request
        if arguments.region:
            request = replace(request, region=tuple(region_corners(arguments.region, sources[0].grid)))
        # The result lies on the first input's axes, so no other input needs straightening.
        sources[0] = io.straightened_for(sources[0], self.output, always=arguments.straighten)
        first, inputs = sources[0], [source.frames for source in sources]
        plan = plan_for(inputs, request, mask)
        in_blocks = self._is_in_blocks(plan)
        # A block-wise run checks the disk itself, since it may have written most of the result already.
        notes = check_capacity(
            self.output, plan.grid, first.dtype, len(first.frames), share=not in_blocks, forms=first.forms
        )

        for source in sources:
            self._say(f"{source.name}: {_describe(source.grid, len(source.frames))}", *source.notes)
        with console.progress_bar(label, shown=not arguments.quiet) as progress:
            progress(0.0, "Reading")
            from .. import pipeline  # it brings scipy, so refusals come first

            with self._zarr_sink(request) if in_blocks else nullcontext() as sink:
                result = pipeline.run(plan, inputs, sink, part_of(progress, 0.0, 0.99), mask=mask)
            if not in_blocks:
                progress(0.99, "Writing")
                made = replace(first, frames=result.frames, notes=())
                io.write_source(made, self.output, overwrite=arguments.overwrite, modality=arguments.modality)
        self._say(*result.notes, *notes, *_scan_lines(result))
        method = f"{result.method} ({result.weights})" if result.weights else _METHOD_NAMES[result.method]
        self._say(
            f"Wrote {self.output}: {_describe(plan.grid, len(first.frames))}, "
            f"by {method} on {result.device} in {time.monotonic() - started:.1f} s"
        )

    def _is_in_blocks(self, plan: Plan) -> bool:
        """Refuses a job that fits neither in blocks nor in memory."""
        if plan.by_blocks and output_format(self.output) == "OME-Zarr":
            return True
        if self.arguments.workers or self.arguments.scheduler or self.arguments.block_size:
            raise SuperResolutionError(
                "--workers, --scheduler and --block-size are for a 3D result in .ome.zarr, "
                "without adapting or the paper's INR recipe"
            )
        try:
            plan.check_memory()
        except TooLargeError as error:
            if not plan.by_blocks:
                raise
            raise TooLargeError(f"{error}, or write it block by block with -o NAME.ome.zarr") from None
        return False

    def _zarr_sink(self, request: Request) -> AbstractContextManager[Any]:
        try:
            from ..io.zarr_sink import zarr_sink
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
    return [io.open_source(path, **{name: each[n] for name, each in choices.items()}) for n, path in enumerate(paths)]


def _one_each(name: str, values: list[Any], count: int) -> list[Any]:
    if len(values) not in (0, 1, count):
        option = "--" + name.replace("_", "-")
        raise SuperResolutionError(f"{option} is given {len(values)} times for {count} input(s); give one, or one each")
    return values if len(values) == count else (values or [None]) * count


def _describe(grid: Grid, frame_count: int) -> str:
    size, spacing = " x ".join(map(str, grid.size_ijk)), " x ".join(f"{mm:.4g}" for mm in grid.spacing_ijk)
    return f"{size} voxels of {spacing} mm" + (f", {frame_count} frames" if frame_count > 1 else "")


def _scan_lines(result: Result) -> list[str]:
    if len(scans := result.scans) == 1:
        return [
            scans[0].profile,
            f"Scanned again, the result misses the input by {scans[0].residual:.2%} of its range.",
        ]
    rows = [(s.name, f"{s.rotation_degrees:.2f}", f"{s.translation_mm:.2f}", f"{s.residual:.2%}") for s in scans]
    table = console.table([("series", "rotation (degrees)", "translation (mm)", "residual"), *rows])
    return [*(f"{scan.name}: {scan.profile}" for scan in scans), *table.split("\n")]
