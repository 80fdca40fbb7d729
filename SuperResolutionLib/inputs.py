"""Everything that a job reads, as one value."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .calibration.contrast import check_headers
from .errors import SuperResolutionError
from .volume.labels import Segmentation
from .volume.volume import Volume


@dataclass(frozen=True, eq=False)
class Inputs:
    """Volumes that cannot belong to one job are refused when this is made."""

    scans: Sequence[Sequence[Volume]]
    """Each scan's frames. The first scan gives the result its axes, extent, units and voxel type."""
    masks: Sequence[Volume] = ()
    """What drives the alignment of several scans: none, one for all, or one each."""
    guides: Sequence[Volume] = ()
    """Scans of the same person in any contrast, which lend their edges."""
    labels: Sequence[Segmentation] = ()
    """Maps that were drawn on the first scan. The result has them on its own grid."""

    def __post_init__(self) -> None:
        if not self.scans:
            raise SuperResolutionError("give at least one input")
        for frames in self.scans:
            if len(frames) > 1 and len(self.scans) > 1:
                raise SuperResolutionError(f"{frames[0].name} is 4D; only 3D scans can be merged")
        if len({frames[0].header.patient for frames in self.scans} - {""}) > 1:
            raise SuperResolutionError(
                "the inputs belong to different patients and cannot be merged; enlarge each by itself"
            )
        check_headers([frames[0] for frames in self.scans])
        if any(len({self.first.header.patient, guide.header.patient} - {""}) > 1 for guide in self.guides):
            raise SuperResolutionError("the guide belongs to another patient than the scan; leave it out")
        if len(self.masks) not in (0, 1, len(self.scans)):
            raise SuperResolutionError(
                f"there are {len(self.masks)} masks for {len(self.scans)} input(s); give one, or one each"
            )
        if self.masks and len(self.scans) == 1:
            raise SuperResolutionError(
                "a mask guides the alignment of several scans; to enlarge part of one, give a region"
            )

    @classmethod
    def of(cls, *volumes: Volume, **others: Any) -> Inputs:
        """From 3D scans."""
        return cls([[volume] for volume in volumes], **others)

    @property
    def first(self) -> Volume:
        """The first frame of the first scan."""
        return self.scans[0][0]

    @property
    def frame_count(self) -> int:
        return len(self.scans[0])
