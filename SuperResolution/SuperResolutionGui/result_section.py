"""The panel's last section: how a result was made, and ways to look at it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import slicer
from slicer.i18n import tr as _

from SuperResolutionLib.errors import SuperResolutionError

from . import views, wording
from .forecast import set_text
from .logic import Logic
from .results import Record
from .settings import RESULT_ROLE
from .views import Comparison, Layers

_OVERLAY_OPACITY = 0.5


class ResultSection:
    def __init__(self, ui: Any, logic: Logic, run: Callable[..., None]) -> None:
        """`run` is the panel's way to start a task and watch it."""
        self._ui, self._logic, self._run = ui, logic, run
        self._result: Any = None
        self._record: Record | None = None
        self._comparison: Comparison | None = None
        self._overlay: Any = None
        self._overlay_button: Any = None
        self._busy = False
        ui.resultSelector.connect("nodeActivated(vtkMRMLNode*)", lambda: self.put_in_views())
        ui.compareButton.connect("clicked(bool)", self._compare)
        ui.differenceButton.connect("clicked(bool)", self._toggle_difference)
        ui.attributionButton.connect("clicked(bool)", self._toggle_attribution)

    def show(self, busy: bool) -> None:
        ui, result = self._ui, self._logic.getParameterNode().GetNodeReference(RESULT_ROLE)
        if result is not self._result or (self._overlay is not None and self._overlay.GetScene() is None):
            self._overlay = self._overlay_button = None
        self._result, self._record, self._busy, report = result, None, busy, ""
        if result is not None:
            try:
                self._record = Record.of(result)
                report = wording.result(self._record.report)
            except SuperResolutionError as error:
                report = wording.failure(error)
        if self._overlay_button is ui.differenceButton:
            text = _("The overlay marks differences from {low:.3g} (red) to {high:.3g} (yellow), in the input's units.")
            display = self._overlay.GetDisplayNode()
            report += "\n" + text.format(low=display.GetWindowLevelMin(), high=display.GetWindowLevelMax())
        set_text(ui.reportLabel, report)
        source = self._record and self._record.source
        if source is None:
            self.stop_comparing()
        ui.compareButton.enabled = source is not None and slicer.app.layoutManager() is not None
        ui.differenceButton.enabled = self._logic.has_difference(result)
        by_mtvnet = self._record is not None and self._record.report["method"] == "mtvnet"
        ui.attributionButton.enabled = by_mtvnet and source is not None and not busy
        ui.compareButton.checked = self._comparison is not None
        for button in (ui.differenceButton, ui.attributionButton):
            button.checked = button is self._overlay_button

    def put_in_views(self, overlay: Any = None, button: Any = None) -> None:
        """The chosen result, under an overlay if one is given; a preview lies on top of its input."""
        self._overlay, self._overlay_button = overlay, button
        self.show(self._busy)
        if self._result is None:
            return
        source = self._record and self._record.source
        if overlay is not None:
            layers = Layers(self._result, overlay, _OVERLAY_OPACITY)
        elif source is not None and self._logic.is_preview(self._result):
            layers = Layers(source, self._result, 1.0)
        else:
            layers = Layers(self._result)
        if self._comparison:
            self._comparison.show(source, self._result, layers)
        else:
            views.show(layers)

    def stop_comparing(self) -> None:
        comparison, self._comparison = self._comparison, None
        if comparison:
            comparison.close()

    def _compare(self, wanted: bool) -> None:
        self.stop_comparing()
        if wanted:
            self._comparison = Comparison()
        self.put_in_views(self._overlay, self._overlay_button)

    def _toggle_difference(self, wanted: bool) -> None:
        if wanted:
            self.put_in_views(self._logic.make_difference_overlay(self._result), self._ui.differenceButton)
        else:
            self.put_in_views()

    def _toggle_attribution(self, wanted: bool) -> None:
        result = self._result
        self.put_in_views()

        def finish(overlay: Any) -> str:
            if self._result is result:
                self.put_in_views(overlay, self._ui.attributionButton)
            return _("The overlay marks the input that shaped the result at the views' crossing; yellow weighs most.")

        if wanted:
            self._run(lambda: self._logic.start_attribution(result, views.crossing(result)), finish)
