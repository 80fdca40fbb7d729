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
from .selector_list import SelectorList
from .settings import RESOLUTIONS, Settings

_SINGLE_ROLES = (
    stored.INPUT_ROLE,
    stored.LIKE_ROLE,
    stored.LABELS_ROLE,
    stored.REGION_ROLE,
    stored.MASK_ROLE,
    stored.OUTPUT_ROLE,
    stored.RESULT_ROLE,
)
_CHOICES = {"resolution": RESOLUTIONS, "method": METHODS, "profile": PROFILES, "device": DEVICES}
"""In the order of the combo boxes' items."""
_CHOICE, _NUMBER = ("currentIndex", "currentIndexChanged(int)"), ("value", "valueChanged(double)")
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
    "sharpen_guides": ("sharpenGuidesBox", "checked", "toggled(bool)"),
    "uncertainty": ("uncertaintyBox", "checked", "toggled(bool)"),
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


class Form:
    def __init__(self, ui: Any, parameters: Callable[[], Any], on_new_input: Callable[[str, list[str]], None]) -> None:
        """`on_new_input` is told the name of an input that was given up, and the choices that went with it."""
        self._ui = ui
        self._on_new_input = on_new_input
        self._parameters = parameters
        self._showing = False
        self._selectors: dict[str, Any] = {}
        ui.resultSelector.addAttribute(SCALAR_VOLUME, METHOD_ATTRIBUTE)
        for role in _SINGLE_ROLES:
            self._adopt(role, getattr(ui, f"{role.lower()}Selector"))
        series = _("Add a series"), _("Another series of the same anatomy, such as the coronal or the sagittal one.")
        guides = _("Add a guide"), _("A scan of this person in any contrast, which is sharp where the input is thick.")
        self._lists = (
            SelectorList(ui.seriesList, stored.FURTHER_SERIES, series, 2, self._adopt),
            SelectorList(ui.guideList, stored.GUIDES, guides, 1, self._adopt),
        )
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

    def add(self, roles: stored.NumberedRoles, volume: Any) -> None:
        """In the first selector that is free."""
        self.choose(roles.free_role(self._parameters()), volume)

    def _adopt(self, role: str, selector: Any) -> None:
        selector.setMRMLScene(slicer.mrmlScene)
        selector.connect("currentNodeChanged(vtkMRMLNode*)", self._chooser(role))
        self._selectors[role] = selector
        setattr(self._ui, f"{role.lower()}Selector", selector)

    def _part_with(self, earlier: Any, new: Any) -> list[str]:
        """Clear and name what was chosen for the earlier input. Unseen, it would pass to another patient."""
        parameters = self._parameters()
        further, guides = (
            {roles.role(number): volume for number, volume in roles.chosen(parameters).items()}
            for roles in (stored.FURTHER_SERIES, stored.GUIDES)
        )
        swapped = next((role for role, volume in (further | guides).items() if volume is new), None)
        if swapped:
            self.choose(swapped, earlier)
        if swapped in further:  # the same merge, led by another of its series
            return []
        roles = dict.fromkeys(further, _("further series"))
        roles |= {stored.MASK_ROLE: _("mask"), stored.LABELS_ROLE: _("labels"), stored.OUTPUT_ROLE: _("output")}
        if not (swapped or (new is not None and dicom.are_of_one_study(earlier, new))):
            roles |= dict.fromkeys(guides, _("guides")) | {stored.LIKE_ROLE: _("grid"), stored.REGION_ROLE: _("region")}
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
            for selectors in self._lists:
                selectors.show(self._parameters())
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

    def _show_titles(self) -> None:
        """A closed section says what is chosen in it."""
        ui, parameters = self._ui, self._parameters()
        count, guide_count = (len(roles.chosen(parameters)) for roles in (stored.FURTHER_SERIES, stored.GUIDES))
        guides = _("guide") if guide_count == 1 else _("{count} guides").format(count=guide_count)
        others = {stored.LIKE_ROLE: _("grid"), stored.LABELS_ROLE: _("labels")}
        exam = [guides] * bool(guide_count) + [others[role] for role in others if parameters.GetNodeReference(role)]
        has_region = parameters.GetNodeReference(stored.REGION_ROLE) is not None
        ui.mergeSection.text = wording.titled(_("Merge further series"), [str(count)] * bool(count))
        ui.examSection.text = wording.titled(_("Rest of the exam"), exam)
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
        is_guided = bool(stored.GUIDES.chosen(self._parameters()))
        ui.sharpenGuidesBox.enabled = is_guided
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
