"""What the panel says before Apply: sizes, memory, time, device, cautions, and ways out when the job will not fit."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import slicer
from slicer.i18n import tr as _

from SuperResolutionLib.errors import SuperResolutionError, TooLargeError
from SuperResolutionLib.output_grid import output_grid
from SuperResolutionLib.plan import Plan
from SuperResolutionLib.reconstruction.methods import TRAINED_MODALITIES
from SuperResolutionLib.request import Request
from SuperResolutionLib.runtime.memory import describe_bytes

from . import geometry, proposals, views, wording
from .acquisition import Acquired
from .form import Form
from .logic import Logic
from .selection import SCALAR_VOLUME, Selection
from .settings import REGION_ROLE, SPACING_DECIMALS, Settings, chosen_job, chosen_volumes


class Forecast:
    def __init__(self, ui: Any, logic: Logic, form: Form) -> None:
        self._ui, self._logic, self._form = ui, logic, form
        self.can_apply = False
        self.can_try = False
        """Whether Preview and the check can run. They are small, so they can even when the whole job does not fit."""
        ui.fitSpacingButton.connect("clicked()", self._use_fitting_spacing)
        ui.fitRegionButton.connect("clicked()", self._use_fitting_region)

    def show(self, busy: bool) -> None:
        ui, parameters = self._ui, self._logic.getParameterNode()
        self.can_apply = self.can_try = False
        ui.inputLabel.text = ui.outputLabel.text = ui.needsLabel.text = "\N{EN DASH}"
        problem, notes, spacing, region = "", [], None, None
        try:
            selection, request = chosen_job(parameters)
            ui.inputLabel.text = _describe_input(selection)
            plan = selection.plan(selection.within_roi(request))
            self._show_plan(plan, selection)
            notes = [*_left_out(Settings.load(parameters), selection), *_cautions(plan, selection, request)]
            self.can_try = True
            if not busy:  # the running job may be what fills the memory
                plan.check_memory()
            self.can_apply = True
        except SuperResolutionError as error:
            problem = _("Cannot start: {reason}").format(reason=wording.failure(error))
            if isinstance(error, TooLargeError):
                spacing = proposals.fitting_spacing(selection, selection.within_roi(request))
                region = proposals.fitting_region(selection, request, views.crossing(selection.grid, selection.parent))
        if chosen_volumes(parameters) == (None,):
            problem = ""  # the empty selector says it already
        set_text(ui.problemLabel, problem)
        set_text(ui.notesLabel, "\n".join(notes))
        set_text(ui.fitSpacingButton, _("Use {spacing}").format(spacing=wording.spacing(spacing)) if spacing else "")
        ui.fitRegionButton.visible = region is not None
        ui.notOfferedLabel.visible = any(
            node.GetClassName() != SCALAR_VOLUME for node in slicer.util.getNodesByClass("vtkMRMLVolumeNode")
        )

    def automatic_spacing(self) -> tuple[float, ...] | None:
        """(i, j, k), if there is a usable input."""
        try:
            selection = chosen_job(self._logic.getParameterNode())[0]
            return tuple(output_grid(selection.grid, Request()).spacing_ijk.round(SPACING_DECIMALS).tolist())
        except SuperResolutionError:
            return None

    def _show_plan(self, plan: Plan, selection: Selection) -> None:
        self._ui.outputLabel.text = wording.grid(plan.grid)
        self._ui.needsLabel.text = _("about {time} and {memory} of memory, with {method}").format(
            time=wording.duration(self._logic.expected_seconds(plan, selection)),
            memory=describe_bytes(plan.peak_bytes),
            method=wording.method(plan.method, len(selection.volumes)),
        )

    def _use_fitting_spacing(self) -> None:
        selection, request = chosen_job(self._logic.getParameterNode())
        if spacing := proposals.fitting_spacing(selection, selection.within_roi(request)):
            self._form.change(resolution="spacing", spacing_i=spacing[0], spacing_j=spacing[1], spacing_k=spacing[2])

    def _use_fitting_region(self) -> None:
        selection, request = chosen_job(self._logic.getParameterNode())
        if cube := proposals.fitting_region(selection, request, views.crossing(selection.grid, selection.parent)):
            name = slicer.mrmlScene.GenerateUniqueName(_("Region that fits"))
            roi = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLMarkupsROINode", name)
            views.leave_unfilled(roi)
            geometry.place_roi(roi, cube, selection.parent)
            self._form.choose(REGION_ROLE, roi)
            self._ui.regionSection.collapsed = False


def set_text(widget: Any, text: str) -> None:
    """A widget with nothing to say takes no room."""
    widget.text = text
    widget.visible = bool(text)


def _describe_input(selection: Selection) -> str:
    acquired = selection.acquisitions[0]
    lines = [wording.grid(acquired.grid) if acquired.positions is None else _describe_slices(acquired), *acquired.notes]
    if acquired.header.thickness:
        thicknesses = [acquired.header.thickness] if acquired.thicknesses is None else acquired.thicknesses
        text = _("slices {thickness} mm thick, according to the {source}")
        lines.append(text.format(thickness=wording.span(thicknesses), source=acquired.header.source))
    return "\n".join(lines)


def _describe_slices(acquired: Acquired) -> str:
    """Its grid has as many planes as fit between the first slice and the last, not as many as were acquired."""
    assert acquired.positions is not None
    gaps = np.diff(acquired.positions) * acquired.grid.spacing_ijk[2]
    return wording.voxels(
        (*acquired.grid.size_ijk[:2], len(acquired.positions)), [*acquired.grid.spacing_ijk[:2], gaps]
    )


def _left_out(settings: Settings, selection: Selection) -> Iterator[str]:
    """Under Automatic, nothing else says why what is set under Advanced does not count."""
    if settings.method != "auto":
        return
    if selection.guides and (settings.weights.strip() or settings.adapt):
        yield _("Weights and adapting are left out: they belong to MTVNet, which takes no guide.")
    elif len(selection.volumes) > 1 and settings.weights.strip():
        yield _("Your weights are left out of this merge; to use them, choose the method MTVNet.")


def _cautions(plan: Plan, selection: Selection, request: Request) -> Iterator[str]:
    ratio = (selection.grid.spacing / plan.domain.spacing).max()
    modality = selection.acquisitions[0].header.modality
    if plan.method == "mtvnet" and request.weights is None and modality not in ("", *TRAINED_MODALITIES):
        text = _("The weights were trained on CT, MRI and micro-CT, and this scan is {modality}.")
        yield text.format(modality=modality) + " " + _("Use Check on this scan, or the method Edge prior.")
    if ratio < 1.001 and len(selection.volumes) == 1:
        yield _("No axis gets finer with these settings.")
    if plan.grid.is_sheared:
        yield _("The result's grid will be sheared, on which Segment Statistics and NIfTI files are wrong.")
    if geometry.is_warped(selection.parent):
        yield _("The input has a non-linear transform. The result will have it too.")
    for volume, acquired in zip(selection.scans, selection.acquisitions, strict=True):
        if acquired.is_shown_wrongly:
            text = _("The views show {name} as if its slices were even and untilted. The result follows DICOM instead.")
            yield text.format(name=volume.GetName())
    if selection.guides:
        yield _("Guided by {names}. Confirm a small finding on the input.").format(
            names=wording.names(selection.guides)
        )
    if selection.like is not None:
        yield _("The result takes the grid of {name}, without being aligned to it.").format(
            name=selection.like.GetName()
        )
    if selection.labels is not None:
        yield _("Apply also makes a copy of {name} on the result's grid.").format(name=selection.labels.GetName())
    if selection.output is not None and selection.output.GetImageData() is not None:
        yield _("{name} will be replaced.").format(name=selection.output.GetName())
