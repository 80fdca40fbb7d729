"""The panel's last section: how a result was made, and ways to look at it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import slicer
from slicer.i18n import tr as _

from SuperResolutionLib.errors import SuperResolutionError

from . import differences, geometry, views, wording
from .forecast import set_text
from .logic import ATTRIBUTION, DIFFERENCE, Logic
from .outline import Outline
from .results import Record, overlay_kind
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
        self._outline = Outline()
        self._busy = False
        ui.resultSelector.connect("nodeActivated(vtkMRMLNode*)", lambda: self.put_in_views())
        ui.compareButton.connect("clicked(bool)", self._compare)
        ui.differenceButton.connect("clicked(bool)", self._toggle_difference)
        ui.attributionButton.connect("clicked(bool)", self._toggle_attribution)

    def show(self, busy: bool) -> None:
        """Follow the scene. This never changes what the views hold: only the user's clicks and finished jobs do."""
        ui, parameters = self._ui, self._logic.getParameterNode()
        result = parameters.GetNodeReference(RESULT_ROLE)
        if result is not None and result is not self._result:
            ui.resultSection.collapsed = False
        self._result, self._record, self._busy, report = result, None, busy, ""
        if result is not None:
            try:
                self._record = Record.of(result)
                report = wording.result(self._record.report)
            except SuperResolutionError as error:
                report = wording.failure(error)
        source = self._record and self._record.source
        if source is None:
            self.stop_comparing()
        elif self._comparison is None and Comparison.is_under_way(parameters):
            self._comparison = Comparison(parameters)
            self._comparison.share_window(source, result)
        foreground = self._foreground()
        kind = overlay_kind(foreground, result)
        if kind == DIFFERENCE and (display := foreground.GetDisplayNode()):
            text = _("The overlay marks differences from {low:.3g} (red) to {high:.3g} (yellow), in the input's units.")
            report += "\n" + text.format(low=display.GetWindowLevelMin(), high=display.GetWindowLevelMax())
        set_text(ui.reportLabel, report)
        self._outline.draw_around(result if result is not None and self._logic.is_preview(result) else None)
        ui.compareButton.enabled = source is not None and slicer.app.layoutManager() is not None
        ui.differenceButton.enabled = differences.of(result) is not None
        by_mtvnet = self._record is not None and self._record.report["method"] == "mtvnet"
        ui.attributionButton.enabled = by_mtvnet and source is not None and not busy
        ui.compareButton.checked = self._comparison is not None
        ui.differenceButton.checked, ui.attributionButton.checked = kind == DIFFERENCE, kind == ATTRIBUTION

    def put_in_views(self, overlay: Any = None) -> None:
        """The chosen result, under an overlay if one is given; a preview lies on top of its input."""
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
        self.show(self._busy)

    def stop_comparing(self, is_quitting: bool = False) -> None:
        if self._comparison:
            self._comparison.close(is_quitting)
            self._comparison = None

    def cleanup(self) -> None:
        self.stop_comparing(is_quitting=True)
        self._outline.draw_around(None)

    def _foreground(self) -> Any:
        return views.shown(in_comparison=self._comparison is not None).foreground

    def _compare(self, wanted: bool) -> None:
        overlay = self._foreground() if overlay_kind(self._foreground(), self._result) else None
        self.stop_comparing()
        if wanted:
            self._comparison = Comparison(self._logic.getParameterNode())
        self.put_in_views(overlay)

    def _toggle_difference(self, wanted: bool) -> None:
        self.put_in_views(self._logic.make_difference_overlay(self._result) if wanted else None)

    def _toggle_attribution(self, wanted: bool) -> None:
        result = self._result
        self.put_in_views()

        def start() -> Any:
            point = views.crossing(geometry.own_grid(result), result.GetParentTransformNode())
            return self._logic.start_attribution(result, point)

        def finish(overlay: Any) -> str:
            if self._result is result:
                self.put_in_views(overlay)
            return _("The overlay marks the input that shaped the result at the views' crossing; yellow weighs most.")

        if wanted:
            self._run(start, finish)
