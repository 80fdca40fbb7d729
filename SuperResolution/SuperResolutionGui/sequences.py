"""4D scans. Slicer keeps their frames in a sequence node, and a browser shows one at a time in an ordinary volume."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import slicer
from slicer.i18n import tr as _

from SuperResolutionLib.errors import SuperResolutionError

from .geometry import own_grid

SEQUENCE = "vtkMRMLSequenceNode"


def shown_by(volume: Any) -> tuple[Any, Any] | None:
    """The browser and the sequence, if the volume shows a sequence's frames."""
    pairs = ((browser, browser.GetSequenceNode(volume)) for browser in _browsers())
    return next((pair for pair in pairs if pair[1] is not None), None)


def frame_count(volume: Any) -> int:
    shown = shown_by(volume)
    return shown[1].GetNumberOfDataNodes() if shown else 1


def frame_shown(volume: Any) -> int:
    shown = shown_by(volume)
    return max(shown[0].GetSelectedItemNumber(), 0) if shown else 0


def volume_showing(sequence: Any) -> Any:
    for browser in _browsers():
        if browser.IsSynchronizedSequenceNode(sequence, True) and (volume := browser.GetProxyNode(sequence)):
            return volume
    raise SuperResolutionError(_("no browser shows {name}; add it to one in Sequences").format(name=sequence.GetName()))


def frames_of(volume: Any) -> tuple[Any, ...]:
    """All frames of the sequence that the volume shows; none if there is just the one."""
    if not (shown := shown_by(volume)) or frame_count(volume) < 2:
        return ()
    frames, grid = tuple(map(shown[1].GetNthDataNode, range(frame_count(volume)))), own_grid(volume)
    for frame in frames:
        if not (
            (image := frame.GetImageData())
            and image.GetDimensions() == grid.size_ijk
            and np.allclose(own_grid(frame).index_to_lps, grid.index_to_lps, atol=1e-3)
        ):
            message = _("the frames of {name} differ in size or place; turn off All frames to enlarge the one shown")
            raise SuperResolutionError(message.format(name=volume.GetName()))
    return frames


class Timeline:
    """A sequence's browser and index, noted when a job starts, so that its result can play along."""

    def __init__(self, volume: Any) -> None:
        shown = shown_by(volume)
        assert shown
        self.browser, sequence = shown
        self._index = sequence.GetIndexName(), sequence.GetIndexUnit(), sequence.GetIndexType()
        self._values = [sequence.GetNthIndexValue(number) for number in range(sequence.GetNumberOfDataNodes())]

    def play(self, images: Sequence[Any], volume: Any) -> None:
        """Make `volume` show a new sequence of these vtkImageData, each with its geometry and attributes."""
        sequence = slicer.mrmlScene.AddNewNodeByClass(SEQUENCE, volume.GetName())
        name, unit, kind = self._index
        sequence.SetIndexName(name)
        sequence.SetIndexUnit(unit)
        sequence.SetIndexType(kind)
        for image, value in zip(images, self._values, strict=True):
            put_frame(sequence, value, image, volume)
        self.browser.AddProxyNode(volume, sequence, False)
        self.browser.Modified()  # brings the volume to the frame that the browser is at


def put_frame(sequence: Any, value: str, image: Any, model: Any) -> None:
    """`model` is a volume node that lends everything but the voxels."""
    empty = slicer.vtkMRMLScalarVolumeNode()
    frame = sequence.SetDataNodeAtValue(empty, value)  # this copies, so the voxels are put in afterwards
    frame.CopyContent(model, False)
    frame.SetAndObserveImageData(image)


def _browsers() -> list[Any]:
    return slicer.util.getNodesByClass("vtkMRMLSequenceBrowserNode")
