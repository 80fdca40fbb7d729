"""The module's jobs, free of widgets. The panel and scripts both go through this class."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import slicer
from slicer.i18n import tr as _
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleLogic

from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.output_grid import output_grid
from SuperResolutionLib.plan import Plan
from SuperResolutionLib.request import Request
from SuperResolutionLib.runtime.progress import Progress, part_of

from . import (
    dicom_export,
    exam,
    geometry,
    install,
    kept_maps,
    proposals,
    reports,
    scratch,
    sequences,
    timings,
    transfer,
)
from .labels import LABELS_OF_RESULT, Labels
from .placement import Outset
from .publishing import Publisher
from .results import Record, is_by_replaced_network, poses_of, put_overlay, sharp_guides_of
from .selection import Selection
from .task import AGAIN, Steps, Task
from .worker_process import shared_worker

T = TypeVar("T")
PREVIEW_ROLE, OVERLAY_ROLE = "Preview", "Overlay"
ATTRIBUTION = "attribution"
"""The kind of overlay that is not among `kept_maps`."""
_ATTRIBUTION_LIMITS = (0.01, 0.25)
"""As shares of the greatest influence, which a few voxels have and which would outshine all the rest."""
ATTRIBUTION_STEPS = 10
"""More steps take longer and give the same picture."""


class Logic(ScriptedLoadableModuleLogic):
    def __init__(self) -> None:
        super().__init__()
        scratch.remove_abandoned()
        self.devices: dict[str, Any] | None = None
        """The fields of `device.DeviceReport`, once `start_device_report` has finished."""

    def process(self, inputs: Any, output: Any = None, **options: Any) -> Any:
        """Enlarge a volume node, or merge a list of them, and return the result's node. Slicer stays responsive.

        A sequence node as input gives a new sequence, and the volume that shows it is returned.
        `output` is a volume to replace, `roi` a markups ROI, and `mask` a label map or segmentation that drives the
        alignment. `guide` is a scan of any contrast or a list of them, and `like` a volume whose grid the result takes.
        `labels` is a label map or segmentation to carry to that grid; `labels_of` gives its copy.
        Other `options` are the fields of `Request`, such as `method="inr"`, `scale=2` or `spacing=0.5`.
        Failures raise `SuperResolutionError` and leave the scene as it was.
        """
        return self.start(inputs, output, **options).wait()

    def start(
        self,
        inputs: Any,
        output: Any = None,
        *,
        roi: Any = None,
        mask: Any = None,
        guide: Any = None,
        like: Any = None,
        labels: Any = None,
        **options: Any,
    ) -> Task:
        """Like `process`, but return at once with a task to watch, wait for or cancel."""
        volumes = tuple(inputs) if isinstance(inputs, Sequence) else (inputs,)
        if all_frames := bool(volumes and volumes[0] and volumes[0].IsA(sequences.SEQUENCE)):
            volumes = (sequences.volume_showing(volumes[0]), *volumes[1:])
        guides = tuple(guide) if isinstance(guide, Sequence) else () if guide is None else (guide,)
        selection = Selection(volumes, roi, mask, output, all_frames, guides, like, labels)
        return self.start_apply(selection, selection.on_like(Request(**options)))

    def labels_of(self, result: Any) -> Any:
        """The label map or segmentation that was carried along with a result, or None."""
        return result.GetNodeReference(LABELS_OF_RESULT)

    def poses_of(self, result: Any) -> dict[Any, Any]:
        """For each further series of a merge, the transform node that lays it on the result, as its only parent."""
        return poses_of(result)

    def export_dicom(self, result: Any, folder: str | Path | None = None) -> str:
        """Write a result as a derived series, to a new folder within `folder` or else to Slicer's DICOM database.

        Returns that new folder, or the series' UID in the database.
        """
        return dicom_export.to_database(result) if folder is None else str(dicom_export.to_folder(result, Path(folder)))

    def save_report(self, result: Any, path: str | Path) -> None:
        """As JSON that names no patient and no volume if the name ends in .json, and otherwise as text."""
        reports.save(result, Path(path))

    def expected_seconds(self, plan: Plan, selection: Selection) -> float:
        """The plan's figure, corrected by this computer's earlier jobs."""
        return timings.expected_seconds(plan, len(selection.scans), self.uses_gpu(plan.request))

    def series_to_merge(self, volume: Any) -> list[Any]:
        """The other loaded DICOM series of the volume's patient, study and contrast that overlap it."""
        return exam.series_like(volume)

    def other_contrasts(self, volume: Any) -> list[Any]:
        """The loaded MRI series of its patient and study that overlap it and have another contrast."""
        return exam.other_contrasts(volume)

    def sharp_guides_of(self, result: Any) -> list[Any]:
        """The guides' own results, if `sharpen_guides` was asked for."""
        return sharp_guides_of(result)

    def install_packages(self) -> None:
        """Ask for and install torch and its companions, if missing. Jobs started by scripts never install."""
        install.ensure_packages(offer_again=True)

    def start_apply(self, selection: Selection, request: Request) -> Task:
        name = _("{name} sharp").format(name=selection.first.GetName())
        return self._start_enlarging(selection, selection.within_roi(request), name)

    def start_preview(self, selection: Selection, request: Request, centre_lps: np.ndarray) -> Task:
        """A block around a point under `selection.parent`. Each preview replaces the one before."""
        selection = replace(
            selection, output=self._scratch_node(PREVIEW_ROLE, selection.needs), all_frames=False, labels=None
        )
        block = proposals.preview_request(
            selection, replace(request, sharpen_guides=False), centre_lps, self.uses_gpu(request)
        )
        return self._start_enlarging(selection, block, _("Super Resolution preview"), PREVIEW_ROLE)

    def start_check(self, selection: Selection, request: Request) -> Task[dict[str, Any]]:
        """The task's result has the fields of `selfcheck.Verdict`. It tries the scan alone, without a guide."""
        if len(selection.volumes) > 1:
            raise SuperResolutionError(
                _("the check tries one scan; merged series each report how well they agree instead")
            )
        selection = replace(selection, all_frames=False, guides=(), labels=None)
        request = replace(_by_spacing(request, selection), sharpen_guides=False, uncertainty=False)
        return self._start("check", selection, selection.plan(selection.within_roi(request)).request, _as_it_is)

    def start_attribution(self, result: Any, point_lps: np.ndarray) -> Task:
        """An overlay of the input voxels that MTVNet drew on, at a point under the result's parent transform."""
        record = Record.of(result)
        if not record.has_attribution or record.source is None:
            raise SuperResolutionError(
                _("an attribution map needs an unguided result of MTVNet, and its input in the scene")
            )
        if is_by_replaced_network(result):
            message = _("{name} was made by the built-in network of release 0.1.0; make it again for a map")
            raise SuperResolutionError(message.format(name=result.GetName()))

        def publish(reply: dict[str, Any]) -> Steps[Any]:
            image = yield from transfer.receive(reply["volume"])
            name = _("Super Resolution attribution")
            placement = outset.placement()
            return self._put_overlay(
                placement.of(image), placement.parent, result, ATTRIBUTION, name, _ATTRIBUTION_LIMITS
            )

        outset = Outset(selection := Selection((record.source,)))
        request = replace(
            _by_spacing(record.request, selection), method="mtvnet", region=(), adapt_minutes=0, uncertainty=False
        )
        point = geometry.map_points(np.array([point_lps]), result.GetParentTransformNode(), selection.parent)[0]
        return self._start("attribute", selection, request, publish, point_lps=list(point), steps=ATTRIBUTION_STEPS)

    def start_device_report(self) -> Task[None]:
        """Fill `devices`. This starts torch in the worker, so the first job finds it warm."""

        def work(progress: Progress) -> Steps[None]:
            self.devices = yield from shared_worker().call("devices", None, {}, progress)

        self.devices = None
        return Task(work)

    def uses_gpu(self, request: Request) -> bool:
        return request.device != "cpu" and self.devices is not None and self.devices["device"] != "cpu"

    def make_difference_overlay(self, result: Any) -> Any:
        """How far the result, scanned again, is from the input."""
        return self._overlay_kept(result, kept_maps.DIFFERENCE, _("Super Resolution difference"))

    def make_uncertainty_overlay(self, result: Any) -> Any:
        """Each voxel's expected error, as a standard deviation in the input's units."""
        return self._overlay_kept(result, kept_maps.UNCERTAINTY, _("Super Resolution uncertainty"))

    def remove_overlay(self) -> None:
        if (overlay := self._scratch_node(OVERLAY_ROLE, ())) is not None:
            slicer.mrmlScene.RemoveNode(overlay)

    def is_preview(self, node: Any) -> bool:
        return node is self._scratch_node(PREVIEW_ROLE, ())

    def remove_preview(self, unless_among: Sequence[Any]) -> None:
        if (preview := self._scratch_node(PREVIEW_ROLE, unless_among)) is not None:
            slicer.mrmlScene.RemoveNode(preview)

    def _start_enlarging(self, selection: Selection, request: Request, name: str, role: str | None = None) -> Task:
        plan = selection.plan(request)
        plan.check_memory()
        publisher = Publisher(selection, request, name, with_poses=not role)  # a preview aligns only its block

        def publish(reply: dict[str, Any]) -> Steps[Any]:
            node = yield from publisher.publish(reply)
            timings.note(plan, len(selection.scans), reply["report"]["device"] != "cpu", reply["seconds"])
            if role:
                self._mark_scratch(role, node)
            return node

        seconds = self.expected_seconds(plan, selection)
        return self._start("enlarge", selection, request, publish, seconds, publisher.labels)

    def _start(
        self,
        task: str,
        selection: Selection,
        request: Request,
        publish: Callable[[dict[str, Any]], Steps[T]],
        expected_seconds: float = 0,
        labels: Labels | None = None,
        **arguments: Any,
    ) -> Task[T]:
        """Send the selection to the worker, and hand its reply to `publish` while its files are still there."""

        def work(progress: Progress) -> Steps[T]:
            with scratch.new_folder() as name:
                progress(0.0, _("Handing over the voxels"))
                folder = Path(name)
                arguments.update((yield from transfer.send(selection, folder)), request=asdict(request))
                if labels:
                    arguments["labels"] = yield from labels.send(folder)
                reply = yield from shared_worker().call(task, folder, arguments, part_of(progress, 0, 0.99))
                progress(0.99, _("Loading the result"))
                return (yield from publish(reply))

        return Task(work, selection.needs, expected_seconds)

    def _overlay_kept(self, result: Any, kind: str, name: str) -> Any:
        if (kept := kept_maps.of(result, kind)) is None:
            raise SuperResolutionError(_("no such map is kept for {name}; make it again").format(name=result.GetName()))
        image, limit = kept
        return self._put_overlay(image, result.GetParentTransformNode(), result, kind, name, (limit / 3, limit))

    def _put_overlay(
        self, image: transfer.Image, parent: Any, result: Any, kind: str, name: str, limits: Sequence[float]
    ) -> Any:
        node = put_overlay(image, parent, result, kind, name, self._scratch_node(OVERLAY_ROLE, [result]), limits)
        node.SetName(name)
        self._mark_scratch(OVERLAY_ROLE, node)
        return node

    def _mark_scratch(self, role: str, node: Any) -> None:
        self.getParameterNode().SetParameter(role + "Name", node.GetName())
        self.getParameterNode().SetNodeReferenceID(role, node.GetID())

    def _scratch_node(self, role: str, unless_among: Sequence[Any]) -> Any:
        """The last preview or overlay, which may be replaced unless the user has kept it by renaming it."""
        parameters = self.getParameterNode()
        node = parameters.GetNodeReference(role)
        is_scratch = node is not None and node.GetName() == parameters.GetParameter(role + "Name")
        return node if is_scratch and node not in unless_among else None


def _by_spacing(request: Request, selection: Selection) -> Request:
    """For jobs that work on blocks of the scan itself, of which another volume's grid sets only the fineness."""
    if not request.grid:
        return request
    return replace(request, grid=(), spacing=tuple(output_grid(selection.grid, request).spacing_ijk.tolist()))


def _as_it_is(reply: dict[str, Any]) -> Steps[dict[str, Any]]:
    yield AGAIN
    return reply
