"""The nodes that a job reads and writes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from slicer.i18n import tr as _
from vtk.util import numpy_support

from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.inputs import Inputs
from SuperResolutionLib.output_grid import on_grid
from SuperResolutionLib.plan import Plan, plan_for
from SuperResolutionLib.request import Request
from SuperResolutionLib.volume.grid import Grid
from SuperResolutionLib.volume.labels import Segmentation
from SuperResolutionLib.volume.volume import Volume

from . import sequences
from .acquisition import Acquired, acquisition_of
from .geometry import placed_grid, roi_points

SCALAR_VOLUME = "vtkMRMLScalarVolumeNode"
LABEL_MAP, SEGMENTATION = "vtkMRMLLabelMapVolumeNode", "vtkMRMLSegmentationNode"


@dataclass(frozen=True)
class Selection:
    """Checked when it is made, so make it when it is about to be used."""

    volumes: tuple[Any, ...]
    """The first gives the result its axes, its units and its place."""
    roi: Any = None
    mask: Any = None
    """A label map or segmentation that marks what drives the alignment of several volumes."""
    output: Any = None
    """The volume to replace; None for a new one."""
    all_frames: bool = False
    """Whether to enlarge the whole sequence of which the first volume shows a frame, if there is one."""
    guides: tuple[Any, ...] = ()
    """Scans of any contrast, which lend their edges."""
    like: Any = None
    """A volume whose grid the result takes."""
    labels: Any = None
    """A label map or segmentation, drawn on the first volume, to carry to the result's grid."""

    def __post_init__(self) -> None:
        if not self.volumes or any(volume is None for volume in self.scans):
            raise SuperResolutionError(_("choose an input volume"))
        for number, volume in enumerate(self.scans):
            image = volume.GetImageData() if volume.GetClassName() == SCALAR_VOLUME else None
            if volume.GetClassName() != SCALAR_VOLUME or (image and image.GetNumberOfScalarComponents() > 1):
                message = _("{name} holds labels, colours or vectors; choose a grey-value scan")
            elif image is None or image.GetPointData().GetScalars() is None:
                message = _("{name} has no voxels; choose another volume")
            elif volume in self.scans[:number]:
                message = _("{name} is chosen twice; choose each series once")
            elif volume is self.output:
                message = _("the output would replace the input {name}; choose another output, or a new volume")
            else:
                continue
            raise SuperResolutionError(message.format(name=volume.GetName()))
        if self.like is not None and not (self.like.IsA(SCALAR_VOLUME) and self.like.GetImageData()):
            message = _("{name} has no grid of voxels for the output to take; choose another volume")
            raise SuperResolutionError(message.format(name=self.like.GetName()))
        if self.like is not None and self.like is self.output:
            message = _("the output would replace {name}, whose grid it takes; choose another output, or a new volume")
            raise SuperResolutionError(message.format(name=self.like.GetName()))
        if self.labels is not None and not (self.labels.IsA(LABEL_MAP) or self.labels.IsA(SEGMENTATION)):
            message = _("{name} is neither a label map nor a segmentation, so it cannot be carried along")
            raise SuperResolutionError(message.format(name=self.labels.GetName()))
        if self.output is not None and self.output.GetClassName() != SCALAR_VOLUME:
            raise SuperResolutionError(_("the output has to be a scalar volume"))
        if self.output is not None and sequences.shown_by(self.output):
            raise SuperResolutionError(_("the output shows a sequence, which would overwrite it; choose another"))
        if self.frames and len(self.volumes) > 1:
            raise SuperResolutionError(_("a sequence cannot be merged; turn off All frames to merge the frame shown"))
        if self.roi is not None and min(self.roi.GetSize()) <= 0:
            raise SuperResolutionError(_("the region is empty; draw it in a slice view, or choose the whole volume"))

    @property
    def first(self) -> Any:
        return self.volumes[0]

    @property
    def scans(self) -> tuple[Any, ...]:
        return (*self.volumes, *self.guides)

    @cached_property
    def acquisitions(self) -> tuple[Acquired, ...]:
        """The acquisitions of `scans`."""
        return tuple(map(acquisition_of, self.scans))

    @property
    def acquired_guides(self) -> list[tuple[Any, Acquired]]:
        return list(zip(self.guides, self.acquisitions[len(self.volumes) :], strict=True))

    @cached_property
    def frames(self) -> tuple[Any, ...]:
        """The volumes within the sequence that is to be enlarged; none for a single volume."""
        return sequences.frames_of(self.first) if self.all_frames else ()

    @property
    def needs(self) -> tuple[Any, ...]:
        """The nodes without which a job cannot go on."""
        others = (node for node in (self.like, self.labels) if node is not None)
        return (*self.scans, *others, *((self.frames and sequences.shown_by(self.first)) or ()))

    @property
    def nodes_read(self) -> tuple[Any, ...]:
        return (*self.scans, *(node for node in (self.roi, self.mask, self.like, self.labels) if node is not None))

    @property
    def grid(self) -> Grid:
        return self.acquisitions[0].grid

    @property
    def parent(self) -> Any:
        """The transform node under which `grid` lies, and the result will."""
        return self.acquisitions[0].parent

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(numpy_support.get_numpy_array_type(self.first.GetImageData().GetScalarType()))

    @cached_property
    def like_grid(self) -> Grid | None:
        """Under `parent`."""
        if self.like is None:
            return None
        acquired = acquisition_of(self.like)
        grid, near_enough = placed_grid(acquired.grid, acquired.parent, self.parent)
        if not near_enough:
            message = _("{name} is warped relative to the input, so the result cannot take its grid; choose another")
            raise SuperResolutionError(message.format(name=self.like.GetName()))
        return grid

    def on_like(self, request: Request) -> Request:
        return request if self.like_grid is None else on_grid(request, self.like_grid)

    def within_roi(self, request: Request) -> Request:
        return request if self.roi is None else replace(request, region=roi_points(self.roi, self.parent).tolist())

    def plan(self, request: Request) -> Plan:
        """For `request` as it is, whatever the ROI. It refuses what the worker would, without looking at a voxel."""
        inputs = [
            [self._stand_in(volume, acquired, acquired.grid)]
            for volume, acquired in zip(self.volumes, self.acquisitions, strict=False)
        ]
        inputs[0] *= len(self.frames) or 1
        guides = []
        for guide, acquired in self.acquired_guides:  # whether it is finer depends on how its transform turns it
            grid = placed_grid(acquired.grid, acquired.parent, self.parent)[0]
            guides.append(self._stand_in(guide, acquired, grid))
        masks = [] if self.mask is None else inputs[0][:1]
        labels = [] if self.labels is None else [Segmentation(tuple(inputs[0][:1]))]
        return plan_for(Inputs(inputs, masks, guides, labels), request)

    def _stand_in(self, volume: Any, acquired: Acquired, grid: Grid) -> Volume:
        return Volume(np.broadcast_to(self.dtype.type(), grid.shape), grid, volume.GetName(), acquired.header)
