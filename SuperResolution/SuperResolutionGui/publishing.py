"""The worker's reply to an enlargement, as nodes of the scene."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from slicer.i18n import tr as _

from SuperResolutionLib.request import Request

from . import kept_maps, sequences, transfer
from .labels import LABELS_OF_INPUT, LABELS_OF_RESULT, Labels
from .placement import Outset, Placement
from .results import Record, keep_poses, keep_sharp_guides, put_volume
from .selection import Selection
from .task import Steps
from .transfer import Image


class Publisher:
    """Make it when the job starts: it notes what the user may change meanwhile."""

    def __init__(self, selection: Selection, request: Request, name: str, with_poses: bool) -> None:
        self._selection, self._request, self._name, self._with_poses = selection, request, name, with_poses
        self._timeline = sequences.Timeline(selection.first) if selection.frames else None
        self._outset = Outset(selection)
        self.labels = None if selection.labels is None else Labels(selection)

    def publish(self, reply: dict[str, Any]) -> Steps[Any]:
        """Returns the result's node. The scene changes only in the last step, so cancelling leaves it as it was."""
        received: dict[str, list[Image]] = {}
        for role in ("frames", "difference", "uncertainty", "labels", "sharp_guides"):
            received[role] = []
            for description in reply[role]:
                received[role].append((yield from transfer.receive(description)))

        selection, placement, report = self._selection, self._outset.placement(), reply["report"]
        images = {role: list(map(placement.of, each)) for role, each in received.items()}
        report["warnings"] = [*placement.warnings, *(self.labels.notes(reply["label_values"]) if self.labels else ())]
        record = Record(self._request, report, selection.first)
        node = put_volume(images["frames"][0], placement.parent, record, self._name, selection.output)
        for stale in (LABELS_OF_RESULT, LABELS_OF_INPUT):
            node.SetNodeReferenceID(stale, None)
        if self.labels:
            self.labels.put(images["labels"], node)
        self._put_poses(node, selection.volumes[1:], reply["poses"][1:], placement)
        keep_sharp_guides(node, self._put_sharp_guides(images["sharp_guides"], report, placement))
        if self._timeline:
            self._timeline.play([image.data for image in images["frames"]], node)
        kept_maps.remove_orphans()
        kept_maps.keep(node, kept_maps.DIFFERENCE, images["difference"], reply["difference_limit"] or 1.0)
        kept_maps.keep(node, kept_maps.UNCERTAINTY, images["uncertainty"], *reply["uncertainty_range"])
        return node

    def _put_poses(self, result: Any, volumes: Sequence[Any], poses: Sequence[Any], placement: Placement) -> None:
        pairs = zip(volumes, poses if self._with_poses else (), strict=False)
        keep_poses(
            result, [(one, self._outset.put_pose(one, np.array(pose), placement, result)) for one, pose in pairs]
        )

    def _put_sharp_guides(self, images: Sequence[Image], whole: dict[str, Any], placement: Placement) -> list[Any]:
        """`whole` is the job's report."""
        nodes = []
        for number, image in enumerate(images):
            guide = self._selection.guides[number]
            shared = {key: whole[key] for key in ("method", "weights", "device", "record")}
            report = {**shared, "scans": [], "notes": [], "as_guide": whole["guides"][number]}
            name = _("{name} sharp").format(name=guide.GetName())
            nodes.append(put_volume(image, placement.parent, Record(self._request, report, guide), name))
            self._put_poses(nodes[-1], [guide], [report["as_guide"]["pose"]], placement)
        return nodes
