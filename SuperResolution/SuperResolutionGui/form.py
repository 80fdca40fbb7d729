"""Keeps the panel's fields and the parameter node in step."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

import slicer
from slicer.i18n import tr as _

from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.request import DEVICES, METHODS, PROFILES

from . import dicom, sequences, wording
from . import settings as stored
from .results import METHOD_ATTRIBUTE
from .selection import SCALAR_VOLUME
from .settings import RESOLUTIONS, Settings

_CHOICES = {"resolution": RESOLUTIONS, "method": METHODS, "profile": PROFILES, "device": DEVICES}
"""In the order of the combo boxes' items."""
_CHOICE, _NUMBER = ("currentIndex", "currentIndexChanged(int)"), ("value", "valueChanged(double)")
_NODE_SIGNAL = "currentNodeChanged(vtkMRMLNode*)"
_PATH_SIGNAL = "currentPathChanged(QString)"
_FIELDS = {
    "resolution": ("resolutionBox", *_CHOICE),
    "scale": ("scaleBox", *_NUMBER),
    "isotropic": ("isotropicBox", *_NUMBER),
    "spacing_i": ("spacingIBox", *_NUMBER),
    "spacing_j": ("spacingJBox", *_NUMBER),
    "spacing_k": ("spacingKBox", *_NUMBER),
    "method": ("methodBox", *_CHOICE),
    "profile": ("profileBox", *_CHOICE),
    "thickness": ("thicknessBox", *_NUMBER),
    "slice_correction": ("sliceCorrectionBox", "checked", "toggled(bool)"),
    "keep_tilt": ("keepTiltBox", "checked", "toggled(bool)"),
    "weights": ("weightsEdit", "currentPath", _PATH_SIGNAL),
    "adapt": ("adaptBox", "checked", "toggled(bool)"),
    "adapt_minutes": ("adaptMinutesBox", *_NUMBER),
    "device": ("deviceBox", *_CHOICE),
    "all_frames": ("framesBox", "checked", "toggled(bool)"),
}
"""For each setting: its widget, the widget's property, and the signal that tells of a change."""


def connect_path(edit: Any, on_change: Callable[[str], None]) -> None:
    """A ctkPathLineEdit tells of a new path, but of an emptied field only as input that is no longer valid."""
    edit.connect(_PATH_SIGNAL, on_change)
    edit.connect("validInputChanged(bool)", lambda is_valid: None if is_valid else on_change(edit.currentPath))


def _series_selector() -> Any:
    selector = slicer.qMRMLNodeComboBox()
    selector.nodeTypes = [SCALAR_VOLUME]
    selector.showChildNodeTypes = selector.addEnabled = selector.removeEnabled = False
    selector.noneEnabled, selector.noneDisplay = True, _("Add a series")
    selector.toolTip = _("Another series of the same anatomy, such as the coronal or the sagittal one.")
    selector.setMRMLScene(slicer.mrmlScene)
    return selector


class Form:
    def __init__(self, ui: Any, parameters: Callable[[], Any], on_new_input: Callable[[str, list[str]], None]) -> None:
        """`on_new_input` is told the name of an input that was given up, and the choices that went with it."""
        self._ui = ui
        self._on_new_input = on_new_input
        self._series_count = 1
        self._parameters = parameters
        self._showing = False
        self._selectors = {
            **{role: getattr(ui, f"{role.lower()}Selector") for role in (stored.INPUT_ROLE, *stored.EXAM_ROLES)},
            stored.REGION_ROLE: ui.regionSelector,
            stored.MASK_ROLE: ui.maskSelector,
            stored.OUTPUT_ROLE: ui.outputSelector,
            stored.RESULT_ROLE: ui.resultSelector,
        }
        ui.resultSelector.addAttribute(SCALAR_VOLUME, METHOD_ATTRIBUTE)
        for role, selector in self._selectors.items():
            selector.setMRMLScene(slicer.mrmlScene)
            selector.connect(_NODE_SIGNAL, self._chooser(role))
        for name, (widget, _property, signal) in _FIELDS.items():
            if signal == _PATH_SIGNAL:
                connect_path(getattr(ui, widget), self._editor(name))
            else:
                getattr(ui, widget).connect(signal, self._editor(name))

    def choose(self, role: str, node: Any) -> None:
        parameters = self._parameters()
        earlier = parameters.GetNodeReference(role)
        with slicer.util.NodeModify(parameters):
            parameters.SetNodeReferenceID(role, None if node is None else node.GetID())
            if role == stored.INPUT_ROLE and earlier is not None and earlier is not node:
                self._on_new_input(earlier.GetName(), self._part_with(earlier, node))

    def add_series(self, volume: Any) -> None:
        """In the first selector that is free."""
        taken = stored.further_series(self._parameters())
        self.choose(stored.series_role(min(set(range(2, len(taken) + 3)) - taken.keys())), volume)

    def _part_with(self, earlier: Any, new: Any) -> list[str]:
        """Clear and name what was chosen for the earlier input. Unseen, it would pass to another patient."""
        parameters = self._parameters()
        further = stored.further_series(parameters)
        for number, volume in further.items():
            if volume is new:  # the same merge, led by another of its series
                self.choose(stored.series_role(number), earlier)
                return []
        roles = {stored.series_role(number): _("further series") for number in further}
        roles |= {stored.MASK_ROLE: _("mask"), stored.LABELS_ROLE: _("labels"), stored.OUTPUT_ROLE: _("output")}
        if new is None or not dicom.are_of_one_study(earlier, new):
            roles |= {stored.GUIDE_ROLE: _("guide"), stored.LIKE_ROLE: _("grid"), stored.REGION_ROLE: _("region")}
        cleared = [name for role, name in roles.items() if parameters.GetNodeReference(role) is not None]
        for role in roles:
            self.choose(role, None)
        with suppress(SuperResolutionError):
            if Settings.load(parameters).thickness:
                self.change(thickness=0.0)
                cleared.append(_("slice thickness"))
        return list(dict.fromkeys(cleared))

    def change(self, **values: Any) -> None:
        with suppress(SuperResolutionError):  # a newer version's settings are left as they are, and the panel says so
            replace(Settings.load(self._parameters()), **values).store(self._parameters())

    def restore_defaults(self) -> None:
        Settings().store(self._parameters())

    def let_go_of(self, node: Any) -> None:
        """Call before a node is removed. A selector would move on to its neighbour, which Apply might then replace."""
        for role in tuple(self._selectors):
            if self._parameters().GetNodeReference(role) is node:
                self.choose(role, None)

    def show(self) -> None:
        """Make the widgets say what the parameter node does."""
        was_showing, self._showing = self._showing, True
        try:
            self._show_series_selectors()
            self._show_titles()
            for role, selector in self._selectors.items():
                # Setting the node closes an open list, and is signalled as if the user had picked it.
                if selector.currentNode() is not (node := self._parameters().GetNodeReference(role)):
                    was_blocked = selector.blockSignals(True)
                    selector.setCurrentNode(node)
                    selector.blockSignals(was_blocked)
            with suppress(SuperResolutionError):
                self._show_settings(Settings.load(self._parameters()))
        finally:
            self._showing = was_showing

    def _show_series_selectors(self) -> None:
        """Two further series, which is the usual case, and always one empty selector after the last chosen one."""
        wanted = max([2, *stored.further_series(self._parameters())]) + 1
        while self._series_count < wanted:
            self._series_count += 1
            role, selector = stored.series_role(self._series_count), _series_selector()
            self._ui.seriesList.layout().addWidget(selector)
            selector.connect(_NODE_SIGNAL, self._chooser(role))
            self._selectors[role] = selector
            setattr(self._ui, f"{role.lower()}Selector", selector)
        for number in range(2, self._series_count + 1):
            self._selectors[stored.series_role(number)].visible = number <= wanted

    def _show_titles(self) -> None:
        """A closed section says what is chosen in it."""
        ui, parameters = self._ui, self._parameters()
        count = len(stored.further_series(parameters))
        exam = zip(stored.EXAM_ROLES, (_("guide"), _("grid"), _("labels")), strict=True)
        has_region = parameters.GetNodeReference(stored.REGION_ROLE) is not None
        ui.mergeSection.text = wording.titled(_("Merge further series"), [str(count)] * bool(count))
        ui.examSection.text = wording.titled(
            _("Rest of the exam"), [name for role, name in exam if parameters.GetNodeReference(role) is not None]
        )
        ui.regionSection.text = wording.titled(_("Region of interest"), [_("in use")] * has_region)

    def _show_settings(self, settings: Settings) -> None:
        ui = self._ui
        for name, value in asdict(settings).items():
            widget, attribute = getattr(ui, _FIELDS[name][0]), _FIELDS[name][1]
            shown = _CHOICES[name].index(value) if name in _CHOICES else value
            if getattr(widget, attribute) != shown:  # setting it regardless would disturb the user's typing
                setattr(widget, attribute, shown)
        ui.scaleBox.visible = settings.resolution == "scale"
        ui.isotropicBox.visible = settings.resolution == "isotropic"
        ui.spacingRow.visible = settings.resolution == "spacing"
        for widget in (ui.resolutionBox, ui.scaleBox, ui.isotropicBox, ui.spacingRow, ui.keepTiltBox):
            widget.enabled = ui.likeSelector.currentNode() is None

        volumes = stored.chosen_volumes(self._parameters())
        input_count, frame_count = len(volumes), sequences.frame_count(volumes[0]) if volumes[0] else 1
        ui.framesBox.visible = frame_count > 1
        ui.framesBox.text = _("All {count} frames").format(count=frame_count)
        is_guided = ui.guideSelector.currentNode() is not None
        ui.weightsEdit.enabled = settings.takes_weights(input_count, is_guided)
        ui.adaptBox.enabled = settings.can_adapt(input_count, is_guided)
        ui.adaptMinutesBox.enabled = settings.adapt and ui.adaptBox.enabled
        ui.maskSelector.enabled = input_count > 1 or ui.maskSelector.currentNode() is not None

    @property
    def _is_users_edit(self) -> bool:
        # Selectors also change while a scene closes or loads.
        return not self._showing and not slicer.mrmlScene.IsBatchProcessing()

    def _chooser(self, role: str) -> Callable[[Any], None]:
        return lambda node: self.choose(role, node) if self._is_users_edit else None

    def _editor(self, name: str) -> Callable[[Any], None]:
        def edit(value: Any) -> None:
            if self._is_users_edit:
                self.change(**{name: _CHOICES[name][value] if name in _CHOICES else value})

        return edit
