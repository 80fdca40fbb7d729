"""The methods. Each states what it needs and costs without importing torch, and gives the solver of its tiles."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from ..errors import SuperResolutionError
from ..networks.mtvnet.unrolled.config import CELL
from ..networks.outline import NetworkOutline, outline_network
from ..request import BASELINES, Request
from ..volume.grid import Grid
from ..volume.lattice import core_starts

if TYPE_CHECKING:
    from torch import device as Device

    from ..physics.guide import Guide
    from ..physics.scan import Scan
    from .tiles import TileSolver

TRAINED_MODALITIES = ("CT", "MR", "OT")
"""The modalities in the training of the built-in network. DICOM's "other" says no more than a missing header does."""
_PARALLEL = math.cos(math.radians(5))
_CONTEXT_SAMPLES = 2
_FURTHER_CONTEXT_SAMPLES = 1
"""Fewer, because the first scan is sharp where further ones are thick."""
_CONTEXT_LIMITS = (4, 32)
"""In voxels."""
_SINC_CONTEXT = 12
"""In voxels, from a ratio of 2."""
_NETWORK_RATIO, _NETWORK_VOXEL_MM = 7, 0.9
_MULTIPLY_ADD_SECONDS = 0.14e-6
"""On one core, for each voxel that the built-in network gives. Others cost in proportion to their arithmetic."""


@dataclass(frozen=True)
class Cost:
    core_seconds: float
    """On a CPU, for each voxel of each tile."""
    tile_bytes: float
    """Bytes of working memory, for each voxel of a tile."""
    start_seconds: float = 0.0

    def merging(self, count: int) -> Cost:
        """With `count` series in all. One that moved costs four times what a still one does, and only aligning tells.

        Three may have kept still, so they are taken to lie between the two. Among more, most will have moved.
        """
        seconds = 0.25e-6 * min(count - 1, 2) + 0.55e-6 * max(count - 3, 0)
        return Cost(self.core_seconds + seconds, self.tile_bytes + 45 * (count - 1), self.start_seconds)


@dataclass(frozen=True)
class Tiled(ABC):
    """Work that is done tile by tile."""

    cell: ClassVar[int] = 2
    """Tiles begin and end on multiples of this many voxels, so that neighbours see the anatomy in the same phase."""
    tile_voxels: ClassVar[tuple[int, int]] = (1_000_000, 1_000_000)
    """The voxels of a tile with its context, on a CPU, for a small and for a large result.

    More would fall out of the cache.
    """
    tiles_a_thread: ClassVar[int] = 1
    """With fewer, the cores share each tile. A thread's working memory has to be paged in, which few do not repay."""
    solves_any_box: ClassVar[bool] = False
    """Whether it takes a box of any size as one tile, on the output's own grid, as the published methods do."""

    def context(self, grids: Sequence[Grid], grid: Grid) -> np.ndarray:
        """The voxels of `grid` along each axis that a tile needs around its own, for scans on `grids`."""
        steps = np.array([np.abs(each.index_map_to(grid)[:3, :3]).max(axis=1) for each in grids])
        reach = np.maximum(_CONTEXT_SAMPLES * steps[0], _FURTHER_CONTEXT_SAMPLES * steps.max(axis=0))
        return np.ceil(reach - 0.05).clip(*_CONTEXT_LIMITS)

    @abstractmethod
    def cost(self, grids: Sequence[Grid], grid: Grid) -> Cost: ...


@dataclass(frozen=True)
class Refinement(Tiled):
    """Taking a result from the wider voxels that a method worked on to the output's."""

    cell = 1
    tile_voxels = (2_000_000, 2_000_000)
    tiles_a_thread = 12

    def cost(self, grids: Sequence[Grid], grid: Grid) -> Cost:
        return Cost(0.03e-6, 24)


@dataclass(frozen=True)
class Method(Tiled):
    name: ClassVar[str]
    """As users type it."""
    is_local: ClassVar[bool] = True
    """Whether a box comes out as it would within the whole, so that the result can be written block by block."""
    is_continuous: ClassVar[bool] = False
    """Whether it fits a function of position, which is sampled on any grid and needs no wider one to work on."""
    reads_tensors: ClassVar[bool] = True
    """Whether its scans' voxels may be tensors on the device."""
    takes_guides: ClassVar[bool] = False
    fits_guides: ClassVar[bool] = False
    """Whether it fits the guides' own samples with the scan's, and so needs no sharp picture of them."""
    merges: ClassVar[bool] = True

    @abstractmethod
    def solver(self, scans: Sequence[Scan], guides: Sequence[Guide], grid: Grid, device: Device) -> TileSolver: ...

    def widening(self, ratio: float, output: Grid) -> float:
        """How many times wider than the output's its own voxels are, for slices `ratio` output voxels apart."""
        return 1.0

    def notes(self, scans: Sequence[Scan], output: Grid) -> list[str]:
        """Sentences for the user."""
        return []


@dataclass(frozen=True)
class EdgeMethod(Method):
    name = "edge"
    takes_guides = True

    def context(self, grids: Sequence[Grid], grid: Grid) -> np.ndarray:
        """A scan that is coarse on every axis may be truncated in k-space, and a sinc's tails reach far."""
        least_ratio = (grids[0].spacing / grid.spacing.max()).min()
        return np.maximum(2 + super().context(grids, grid), _SINC_CONTEXT * np.clip(least_ratio - 1, 0, 1) // 1)

    def cost(self, grids: Sequence[Grid], grid: Grid) -> Cost:
        return Cost(0.24e-6, 150).merging(len(grids))

    def solver(self, scans: Sequence[Scan], guides: Sequence[Guide], grid: Grid, device: Device) -> TileSolver:
        from .pyramid import PyramidSolver

        return PyramidSolver(scans, guides, grid, device)


@dataclass(frozen=True)
class FieldMethod(EdgeMethod):
    without: tuple[str, ...] = ()

    name = "inr"
    fits_guides = True
    is_continuous = True
    tile_voxels = (1_100_000, 1_500_000)

    def context(self, grids: Sequence[Grid], grid: Grid) -> np.ndarray:
        """Its steps reach across the whole tile, so it feels a cut from farther away than the edge prior does."""
        return 1.3 * super().context(grids, grid)

    def cost(self, grids: Sequence[Grid], grid: Grid) -> Cost:
        return Cost(1.4e-6 + 0.3e-6 * (len(grids) - 1), 420, 0.3).merging(len(grids))

    def solver(self, scans: Sequence[Scan], guides: Sequence[Guide], grid: Grid, device: Device) -> TileSolver:
        from .field.solver import FieldSolver

        return FieldSolver(scans, guides, grid, device, self.without)


@dataclass(frozen=True)
class PaperFieldMethod(Method):
    """The INR paper's recipe as written."""

    without: tuple[str, ...] = ()

    name = "inr"
    solves_any_box = True
    is_local = False
    reads_tensors = False

    def cost(self, grids: Sequence[Grid], grid: Grid) -> Cost:
        return Cost(1e-6 + 1e-3 * sum(grid.spacing.prod() / each.spacing.prod() for each in grids), 8, 1.0)

    def solver(self, scans: Sequence[Scan], guides: Sequence[Guide], grid: Grid, device: Device) -> TileSolver:
        from ..networks.inr.paper import PaperRecipe
        from .tiles import WholeBoxSolver

        return WholeBoxSolver(PaperRecipe(scans, grid, self.without, device).block, scans, grid)


@dataclass(frozen=True)
class NetworkMethod(Method):
    outline: NetworkOutline
    weights: str | None
    exact: bool
    adapted: Any = None
    """The network, if it is not the one in the file but was adapted to the scan."""

    name = "mtvnet"

    def model(self) -> Any:
        from ..networks.loading import cached_model

        return cached_model(self.weights) if self.adapted is None else self.adapted

    def notes(self, scans: Sequence[Scan], output: Grid) -> list[str]:
        from ..networks.mtvnet.caveats import caveats

        return caveats(self.model(), scans[0].grid.spacing / output.spacing)

    def _enlarger(self, scan: Scan, grid: Grid, device: Device) -> Any:
        from ..networks.mtvnet.engine import Savings
        from ..networks.mtvnet.enlarger import Enlarger

        return Enlarger(self.model(), scan, grid, device, Savings.none() if self.exact else None)

    def _seconds_a_voxel(self) -> float:
        return _MULTIPLY_ADD_SECONDS * self.outline.relative_cost * (2 if self.exact else 1)

    def _voxels_in_cubes(self, taken: Grid) -> int:
        """What the network gives for a volume on the grid `taken`, with the overlaps of its cubes."""
        core, overlap = self.outline.core, self.outline.overlap
        return math.prod(len(core_starts(size, core, overlap)) * core * self.outline.scale for size in taken.shape)


@dataclass(frozen=True)
class UnrolledMethod(NetworkMethod):
    """The built-in network, and weights that were trained from it or like it."""

    cell = CELL
    tile_voxels = (1_300_000, 2_000_000)
    tiles_a_thread = 12

    def widening(self, ratio: float, output: Grid) -> float:
        """Enough that an edge moves no farther between two slices than the network sees.

        Fine pixels widen faster, up to the voxels that it learnt anatomy on. They seldom hold detail of their size.
        """
        least = max(ratio / _NETWORK_RATIO, 1)
        return float(np.clip(_NETWORK_VOXEL_MM / output.spacing.min(), least, least**1.5))

    def context(self, grids: Sequence[Grid], grid: Grid) -> np.ndarray:
        """It deconvolves more than the edge prior does, so it feels a cut between slices from farther away.

        Within the slices, it follows an edge for as far as that may move from one slice to the next.
        """
        reach = super().context(grids, grid)
        return np.maximum(1.3 * reach, 1.6 * reach.max() / _CONTEXT_SAMPLES)

    def cost(self, grids: Sequence[Grid], grid: Grid) -> Cost:
        return Cost(0.06e-6 + self._seconds_a_voxel(), 100 * (2 if self.exact else 1)).merging(len(grids))

    def solver(self, scans: Sequence[Scan], guides: Sequence[Guide], grid: Grid, device: Device) -> TileSolver:
        from .unrolled import UnrolledSolver

        return UnrolledSolver(self.model(), scans, grid, device, self.exact)


@dataclass(frozen=True)
class OnePassMethod(NetworkMethod):
    """Release 0.1.0's network, whose estimate the edge prior makes consistent with the scan."""

    merges = False
    reads_tensors = False

    def context(self, grids: Sequence[Grid], grid: Grid) -> np.ndarray:
        return EdgeMethod().context(grids, grid)

    def cost(self, grids: Sequence[Grid], grid: Grid) -> Cost:
        edges = EdgeMethod().cost(grids, grid)
        network = self._seconds_a_voxel() * self._voxels_in_cubes(grid) / grid.voxel_count
        return Cost(edges.core_seconds + network, edges.tile_bytes)

    def solver(self, scans: Sequence[Scan], guides: Sequence[Guide], grid: Grid, device: Device) -> TileSolver:
        from .network_priors import EstimateSolver

        return EstimateSolver(scans, grid, device, self._enlarger(scans[0], grid, device).block)


@dataclass(frozen=True)
class FixedScaleMethod(NetworkMethod):
    """The networks of MTVNet's paper, run as published."""

    solves_any_box = True
    merges = False
    reads_tensors = False

    def cost(self, grids: Sequence[Grid], grid: Grid) -> Cost:
        return Cost(self._seconds_a_voxel() * self._voxels_in_cubes(grids[0]) / grid.voxel_count, 8, 1.5)

    def solver(self, scans: Sequence[Scan], guides: Sequence[Guide], grid: Grid, device: Device) -> TileSolver:
        from .tiles import WholeBoxSolver

        return WholeBoxSolver(self._enlarger(scans[0], grid, device).block, scans, grid)


@dataclass(frozen=True)
class LinearInterpolation(Method):
    name = "linear"
    order: ClassVar[int] = 1
    solves_any_box = True
    reads_tensors = False
    merges = False

    def cost(self, grids: Sequence[Grid], grid: Grid) -> Cost:
        return Cost(0.02e-6, 12)

    def solver(self, scans: Sequence[Scan], guides: Sequence[Guide], grid: Grid, device: Device) -> TileSolver:
        from .interpolation import interpolating_solver

        return interpolating_solver(scans[0], grid, self.order)


@dataclass(frozen=True)
class SplineInterpolation(LinearInterpolation):
    name = "spline"
    order = 3


@dataclass(frozen=True)
class Unchanged(Method):
    """Stands in for any method where a scan already lies on the output's grid."""

    name = "unchanged"
    reads_tensors = False
    solves_any_box = True

    def cost(self, grids: Sequence[Grid], grid: Grid) -> Cost:
        return Cost(0.01e-6, 8)

    def solver(self, scans: Sequence[Scan], guides: Sequence[Guide], grid: Grid, device: Device) -> TileSolver:
        from .tiles import WholeBoxSolver

        return WholeBoxSolver(lambda box, _progress: np.array(scans[0].voxels[box], np.float32), scans, grid)

    def notes(self, scans: Sequence[Scan], output: Grid) -> list[str]:
        return ["No axis is made finer, so nothing was reconstructed."]


_NETWORK_METHODS: dict[str, Callable[..., Method]] = {
    "unrolled": UnrolledMethod,
    "one-pass": OnePassMethod,
    "fixed-scale": FixedScaleMethod,
}


def choose_method(request: Request, grids: Sequence[Grid], modality: str = "", is_guided: bool = False) -> Method:
    """For scans on `grids`. It refuses a method that cannot do the job."""
    name = request.method_for(len(grids))
    if name == "auto":
        is_trained_on = modality in ("", *TRAINED_MODALITIES)
        name = "mtvnet" if is_trained_on and not is_guided and _lie_in_one_plane(grids) else "edge"
    method: Method
    if name == "mtvnet":
        outline = outline_network(request.weights, request.exact)
        method = _NETWORK_METHODS[outline.kind](outline, request.weights, request.exact)
    elif name in BASELINES:
        method = LinearInterpolation() if name == "linear" else SplineInterpolation()
    elif name == "inr":
        method = (PaperFieldMethod if request.inr_preset == "paper" else FieldMethod)(request.inr_without)
    else:
        method = EdgeMethod()
    if len(grids) > 1 and not method.merges:
        raise SuperResolutionError(
            f"the weights {request.weights} enlarge one scan at a time; merge with the built-in ones"
        )
    if is_guided and name in BASELINES:
        raise SuperResolutionError(f"{name} interpolation takes no guide; leave it out")
    if is_guided and not method.takes_guides:
        raise SuperResolutionError(
            "MTVNet and the paper's INR recipe take no guide; leave it out, or use auto with no weights or adapting"
        )
    return method


def _lie_in_one_plane(grids: Sequence[Grid]) -> bool:
    """The built-in network was measured to win on such series, and only ties on those that cross."""
    normals = np.array([np.linalg.inv(grid.index_to_lps)[grid.thick_axis, :3] for grid in grids])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    return bool(np.abs(normals @ normals[0]).min() > _PARALLEL)
