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

from . import sequences
from . import settings as stored
from .results import METHOD_ATTRIBUTE
from .selection import SCALAR_VOLUME
from .settings import RESOLUTIONS, Settings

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
    def __init__(self, ui: Any, parameters: Callable[[], Any]) -> None:
        self._ui = ui
        self._parameters = parameters
        self._showing = False
        self._selectors = {
            **{role: getattr(ui, f"{role.lower()}Selector") for role in (*stored.INPUT_ROLES, *stored.EXAM_ROLES)},
            stored.REGION_ROLE: ui.regionSelector,
            stored.MASK_ROLE: ui.maskSelector,
            stored.OUTPUT_ROLE: ui.outputSelector,
            stored.RESULT_ROLE: ui.resultSelector,
        }
        ui.resultSelector.addAttribute(SCALAR_VOLUME, METHOD_ATTRIBUTE)
        for role, selector in self._selectors.items():
            selector.setMRMLScene(slicer.mrmlScene)
            selector.connect("currentNodeChanged(vtkMRMLNode*)", self._chooser(role))
        for name, (widget, _property, signal) in _FIELDS.items():
            if signal == _PATH_SIGNAL:
                connect_path(getattr(ui, widget), self._editor(name))
            else:
                getattr(ui, widget).connect(signal, self._editor(name))

    def choose(self, role: str, node: Any) -> None:
        self._parameters().SetNodeReferenceID(role, None if node is None else node.GetID())

    def change(self, **values: Any) -> None:
        with suppress(SuperResolutionError):  # a newer version's settings are left as they are, and the panel says so
            replace(Settings.load(self._parameters()), **values).store(self._parameters())

    def restore_defaults(self) -> None:
        Settings().store(self._parameters())

    def let_go_of(self, node: Any) -> None:
        """Call before a node is removed. A selector would move on to its neighbour, which Apply might then replace."""
        for role in self._selectors:
            if self._parameters().GetNodeReference(role) is node:
                self.choose(role, None)

    def show(self) -> None:
        """Make the widgets say what the parameter node does."""
        was_showing, self._showing = self._showing, True
        try:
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
        for widget in (ui.resolutionBox, ui.scaleBox, ui.isotropicBox, ui.spacingRow):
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
        # Two further series, which is the usual case, and always one empty selector after the last chosen one.
        further = [self._selectors[role] for role in stored.INPUT_ROLES[1:]]
        last = max((n for n, selector in enumerate(further) if selector.currentNode() is not None), default=0)
        for number, selector in enumerate(further):
            selector.visible = number <= last + 1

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
