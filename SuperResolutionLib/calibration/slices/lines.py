"""Series compared along the lines where their slices cross, under a pose for each slice and a field for each series.

Each series is blurred once, within its slices, by the profile of the series that crosses it. The two must then be equal
along every such line. All pairs of series go through torch together, so the number of calls does not grow with theirs.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...physics.displacement import Displacement
from ...physics.operator import as_tensor
from ...physics.scan import Scan
from ...runtime.transfers import upload
from ..crossings import kernel_across

_PIXELS_PER_BLUR = 1.4
"""Blurred slices keep this many pixels to a standard deviation."""


@dataclass(frozen=True, eq=False)
class Images:
    """The slices of both series of every pair, end to end."""

    pixels: Tensor
    starts: Tensor
    """[side, pair, 1]: where each series begins."""
    shapes: Tensor
    """[2, side, pair, 1]: its rows and columns."""


class CrossedSlices:
    def __init__(self, scans: Sequence[Scan], pairs: Sequence[tuple[int, int]], device: torch.device) -> None:
        self.scans, self.device = scans, device
        self.sides = np.transpose(pairs)
        """[side, pair]: the series' numbers."""
        self.firsts = np.cumsum([0, *(scan.grid.shape[scan.slice_axis] for scan in scans)])
        """Slices are numbered through all series, and these are each series' first, and then their count."""
        slices = [as_tensor(np.moveaxis(scan.voxels, scan.slice_axis, 0), device) for scan in scans]
        self._blurred = [
            _correlated(slices[own], kernel_across(scans[own], scans[other]))
            for own, other in zip(self.sides.ravel(), self.sides[::-1].ravel(), strict=True)
        ]
        self._images: dict[float, Images] = {}

    def images(self, blur: float) -> Images:
        """With further blur within the slices, as a standard deviation in mm."""
        if blur not in self._images:
            self._images[blur] = self._further_blurred(blur)
        return self._images[blur]

    def _further_blurred(self, blur: float) -> Images:
        parts = []
        for number, slices in zip(self.sides.ravel(), self._blurred, strict=True):
            if blur:
                pixel = np.delete(self.scans[number].grid.spacing, self.scans[number].slice_axis)
                rows, columns = (as_tensor(m, self.device) for m in map(_blurring, slices.shape[1:], blur / pixel))
                slices = rows @ (slices @ columns.T)
            parts.append(slices)
        starts = np.cumsum([0, *(part.numel() for part in parts[:-1])]).reshape(2, -1, 1)
        shapes = np.transpose([part.shape[1:] for part in parts]).reshape(2, 2, -1, 1)
        pixels = torch.cat([part.reshape(-1) for part in parts])
        return Images(pixels, upload(starts, self.device), upload(shapes, self.device))

    def frames(self, moved: Sequence[Displacement]) -> np.ndarray:
        """[3, 4, slice]: from mm about the centre to the distance off each slice, and the place in it from 0 to 1."""
        frames = []
        for scan, each in zip(self.scans, moved, strict=True):
            order = [scan.slice_axis, *sorted({0, 1, 2} - {scan.slice_axis})]
            from_centre = np.eye(4)
            from_centre[:3, 3] = each.centre
            to_index = (np.linalg.inv(each.matrices @ scan.grid.index_to_lps) @ from_centre)[:, order]
            to_index[:, 0, 3] -= np.arange(len(to_index))
            to_index[:, 1:, 3] += 0.5
            to_index[:, 1:] /= np.take(scan.grid.shape, order[1:])[:, None]
            frames.append(to_index)
        return np.concatenate(frames).transpose(1, 2, 0)


@dataclass(frozen=True, eq=False)
class Comparison:
    """Each is [pair, point], and vectors are [3, pair, point] in LPS."""

    points: Tensor
    """Where the slices now cross, in mm from the centre."""
    difference: Tensor
    """The first side's value less the second's."""
    level: Tensor
    """Their mean."""
    slope: Tensor
    """The slope of the anatomy, per mm."""
    usable: Tensor


class Lines:
    def __init__(self, crossed: CrossedSlices, points: np.ndarray, drawn: np.ndarray, centre: np.ndarray) -> None:
        """`points` is [pair, point, 3] in LPS, of which only those that are `drawn` count."""
        self._crossed, device = crossed, crossed.device
        own = np.array(
            [[crossed.scans[n].slice_at(p) for n, p in zip(side, points, strict=True)] for side in crossed.sides]
        )
        self.slices = own + crossed.firsts[crossed.sides][..., None]
        """[side, pair, point]: the two slices nearest to each point, in the common numbering."""
        self.on_device, self._own = upload(self.slices, device), upload(own, device)
        self._points, self._drawn = as_tensor(np.moveaxis(points - centre, -1, 0), device), upload(drawn, device)

    def compare(self, moved: Sequence[Displacement], gains: np.ndarray, blur: float) -> Comparison:
        """`gains` are the logarithms of what the slices are divided by."""
        crossed = self._crossed
        table = as_tensor(np.vstack([crossed.frames(moved).reshape(12, -1), np.exp(-gains)]), crossed.device)
        table = table.index_select(1, self.on_device.view(-1)).view(13, *self.slices.shape)
        frames, factors = table[:12].unflatten(0, (3, 4)), table[12]
        linear, offsets = frames[:, :3], frames[:, 3]

        a, b = linear[0].unbind(1)  # the normals
        along = _cross(a, b)
        squared = _dot(along, along)
        off_a, off_b = _cross(b, along) / squared, _cross(along, a) / squared  # each within the other slice
        points, is_bent = self._points, any(each.field.any() for each in moved)
        for _ in range(1 + is_bent):  # the field is given at the displaced point, and changes little over its length
            bend = self._fields_at(moved, points) if is_bent else 0.0
            misses = _dot(linear[0], points[:, None] - bend) + offsets[0]
            points = points - misses[0] * off_a - misses[1] * off_b
        places = (linear[1:] * (points[:, None] - bend)).sum(1) + offsets[1:]

        values, slopes = _bilinear(crossed.images(blur), self._own, places)
        values, slopes = values * factors, slopes * factors
        in_a, in_b = (slopes[0] * linear[1] + slopes[1] * linear[2]).unbind(1)
        # Moving one series along its own normal moves the crossing within the other's slice, and so changes that value.
        slope = _dot(in_a, off_b) * b + _dot(in_b, off_a) * a + _dot(in_a + in_b, along) / (2 * squared) * along
        usable = self._drawn & ((places - 0.5).abs_().amax(dim=(0, 1)) <= 0.5)
        return Comparison(points, values[0] - values[1], values.mean(0), slope, usable)

    def _fields_at(self, moved: Sequence[Displacement], points: Tensor) -> Tensor:
        """[3, side, pair, point]."""
        nodes, device = moved[0].nodes, points.device
        scale = 2 / np.subtract(nodes.shape, 1)
        to_nodes = np.linalg.inv(nodes.index_to_lps[:3, :3]).T * scale
        affine = as_tensor(np.vstack([to_nodes, nodes.to_index(moved[0].centre) * scale - 1])[:, ::-1], device)
        places = (points.movedim(0, -1) @ affine[:3] + affine[3])[:, None, None]
        by_pair = np.array([[moved[n].field for n in pair] for pair in self._crossed.sides.T])
        fields = as_tensor(np.moveaxis(by_pair, -1, 1), device).flatten(1, 2)
        found = functional.grid_sample(fields, places, "bilinear", "border", True)
        return found.view(len(found), 3, 2, -1).permute(1, 2, 0, 3)


def _bilinear(images: Images, slices: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
    """Values at `places`, [2, ...] from 0 to 1 within their slices; and their slopes along those two."""
    rows, columns = shapes = images.shapes
    at = torch.minimum((places * shapes - 0.5).clamp_(min=0), shapes - 1.001)
    row, column = corner = at.long()
    down, across = at - corner
    first = images.starts + (slices * rows + row) * columns + column
    below = first + columns
    a, b, c, d = images.pixels.take(torch.stack([first, first + 1, below, below + 1]).clamp_(0, len(images.pixels) - 1))
    upper, lower = a.lerp(b, across), c.lerp(d, across)
    return upper.lerp(lower, down), torch.stack([lower - upper, (b - a).lerp_(d - c, down)]) * shapes


def _correlated(slices: Tensor, kernel: np.ndarray) -> Tensor:
    rows, columns = (size // 2 for size in kernel.shape)
    padded = functional.pad(slices[None], (columns, columns, rows, rows), "replicate")
    kernels = as_tensor(kernel, slices.device).expand(len(slices), 1, -1, -1)
    return functional.conv2d(padded, kernels, groups=len(slices))[0]


def _blurring(size: int, sigma: float) -> np.ndarray:
    """[fewer, size]: a Gaussian of `sigma` pixels, at as many places as that needs."""
    count = int(np.clip(round(size * _PIXELS_PER_BLUR / sigma), min(size, 2), size))
    distance = np.abs((np.arange(count)[:, None] + 0.5) * size / count - 0.5 - np.arange(size)) / max(sigma, 0.3)
    weights = np.exp(-0.5 * np.minimum(distance, 3) ** 2) * (distance < 3)
    return weights / weights.sum(axis=1, keepdims=True)


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(0)


def _cross(first: Tensor, second: Tensor) -> Tensor:
    return torch.linalg.cross(first, second, dim=0)
