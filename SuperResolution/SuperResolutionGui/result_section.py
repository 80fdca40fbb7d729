"""The panel's last section: how a result was made, and ways to look at it and to pass it on."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from SuperResolutionLib.errors import SuperResolutionError

from . import geometry, kept_maps, views, wording
from .comparison import Comparison
from .forecast import set_text
from .kept_maps import DIFFERENCE, UNCERTAINTY
from .logic import ATTRIBUTION, Logic
from .outline import Outline
from .results import Record, overlay_kind, poses_of
from .selection import SEGMENTATION
from .settings import RESULT_ROLE
from .status import Status
from .views import Layers

_OVERLAY_OPACITY = 0.5
_HIDDEN_UNTIL_SHOWN = "SuperResolution.HiddenUntilShown"


class ResultSection:
    def __init__(self, ui: Any, logic: Logic, status: Status, run: Callable[..., None]) -> None:
        """`run` is the panel's way to start a task and watch it."""
        self._ui, self._logic, self._status, self._run = ui, logic, status, run
        self._result: Any = None
        self._record: Record | None = None
        self._comparison: Comparison | None = None
        self._outline = Outline()
        self._busy = self._is_closing = False
        self._series_names: list[str] = []
        ui.comparedBox.connect("activated(int)", self._compare_with)
        ui.saveReportButton.connect("clicked()", self._save_report)
        ui.exportFolderButton.connect("clicked()", self._export_to_folder)
        ui.exportDatabaseButton.connect("clicked()", self._export_to_database)
        ui.resultSelector.connect("nodeActivated(vtkMRMLNode*)", lambda: self.put_in_views())
        ui.compareButton.connect("clicked(bool)", self._compare)
        ui.differenceButton.connect("clicked(bool)", self._toggle_difference)
        ui.uncertaintyButton.connect("clicked(bool)", self._toggle_uncertainty)
        ui.attributionButton.connect("clicked(bool)", self._toggle_attribution)

    def show(self, busy: bool) -> None:
        """Follow the scene. This never changes what the views hold: only the user's clicks and finished jobs do."""
        if self._is_closing:
            return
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
        if kind in (DIFFERENCE, UNCERTAINTY) and (display := foreground.GetDisplayNode()):
            report += "\n" + wording.overlay(
                kind == UNCERTAINTY, display.GetWindowLevelMin(), display.GetWindowLevelMax()
            )
        set_text(ui.reportLabel, report)
        self._outline.draw_around(result if result is not None and self._logic.is_preview(result) else None)
        ui.compareButton.enabled = source is not None and slicer.app.layoutManager() is not None
        ui.differenceButton.enabled = kept_maps.has(result, DIFFERENCE)
        ui.uncertaintyButton.enabled = kept_maps.has(result, UNCERTAINTY)
        ui.uncertaintyButton.checked = kind == UNCERTAINTY
        by_mtvnet = self._record is not None and self._record.has_attribution
        ui.attributionButton.enabled = by_mtvnet and source is not None and not busy
        self._show_series()
        for button in (ui.saveReportButton, ui.exportFolderButton, ui.exportDatabaseButton):
            button.enabled = self._record is not None
        ui.compareButton.checked = self._comparison is not None
        ui.differenceButton.checked, ui.attributionButton.checked = kind == DIFFERENCE, kind == ATTRIBUTION

    def present(self, result: Any, is_awaited: bool) -> None:
        """A result that has just been made. Unless the user awaits it, nothing that they look at changes."""
        if is_awaited or self._comparison is None:
            self._logic.getParameterNode().SetNodeReferenceID(RESULT_ROLE, result.GetID())
        if is_awaited:
            self.put_in_views()
        elif (labels := self._logic.labels_of(result)) is not None and labels.IsA(SEGMENTATION):
            labels.SetDisplayVisibility(False)  # a segmentation is drawn over whichever patient a view shows
            labels.SetAttribute(_HIDDEN_UNTIL_SHOWN, "1")

    def put_in_views(self, overlay: Any = None, series_number: int | None = None) -> None:
        """The chosen result, under an overlay if one is given; a preview lies on top of its input.

        Compare goes on showing the series that it shows, unless a number is given: 0 for the first input.
        """
        self.show(self._busy)
        if self._result is None:
            return
        if (labels := self._logic.labels_of(self._result)) is not None and labels.GetAttribute(_HIDDEN_UNTIL_SHOWN):
            labels.RemoveAttribute(_HIDDEN_UNTIL_SHOWN)
            labels.SetDisplayVisibility(True)
        source = self._record and self._record.source
        if overlay is not None:
            layers = Layers(self._result, overlay, _OVERLAY_OPACITY)
        elif source is not None and self._logic.is_preview(self._result):
            layers = Layers(source, self._result, 1.0)
        else:
            layers = Layers(self._result)
        if self._comparison:
            series = self._comparison.series if series_number is None else self._series()[series_number]
            self._comparison.show(source, self._result, layers, series)
        else:
            views.show(layers)
        self.show(self._busy)

    def stop_comparing(self, is_quitting: bool = False) -> None:
        if self._comparison and not self._is_closing:
            self._is_closing = True  # closing changes the parameter node, which brings the panel back here
            try:
                self._comparison.close(is_quitting)
            finally:
                self._comparison, self._is_closing = None, False

    def cleanup(self) -> None:
        self.stop_comparing(is_quitting=True)
        self._outline.draw_around(None)

    def _foreground(self) -> Any:
        return views.shown(in_comparison=self._comparison is not None).foreground

    def _overlay(self) -> Any:
        return self._foreground() if overlay_kind(self._foreground(), self._result) else None

    def _series(self) -> list[Any]:
        """What the chosen result was made from, its first input first."""
        source = self._record and self._record.source
        return [] if source is None else list(dict.fromkeys([source, *poses_of(self._result)]))

    def _show_series(self) -> None:
        box, series = self._ui.comparedBox, self._series()
        if (names := [volume.GetName() for volume in series]) != self._series_names:
            self._series_names = names
            box.clear()
            box.addItems(names)
        compared = self._comparison and self._comparison.series
        box.currentIndex = series.index(compared) if compared in series else 0
        self._ui.comparedRow.visible = len(series) > 1 and slicer.app.layoutManager() is not None

    def _compare(self, wanted: bool, series_number: int = 0) -> None:
        overlay = self._overlay()
        if not wanted:
            self.stop_comparing()
        elif self._comparison is None:
            self._comparison = Comparison(self._logic.getParameterNode())
        self.put_in_views(overlay, series_number)

    def _compare_with(self, series_number: int) -> None:
        self._compare(True, series_number)

    def _save_report(self) -> None:
        text, record = _("Text (*.txt)"), _("JSON without names (*.json)")
        dialog = qt.QFileDialog(self._ui.saveReportButton, _("Save the report"), "", f"{text};;{record}")
        dialog.acceptMode, dialog.defaultSuffix = qt.QFileDialog.AcceptSave, "txt"
        dialog.connect(
            "filterSelected(QString)", lambda chosen: dialog.setDefaultSuffix("txt" if chosen == text else "json")
        )
        paths = dialog.selectedFiles() if dialog.exec_() else ()
        dialog.deleteLater()
        if paths:
            self._pass_on(lambda: self._logic.save_report(self._result, paths[0]), _("Saved the report."))

    def _export_to_folder(self) -> None:
        if folder := qt.QFileDialog.getExistingDirectory(self._ui.exportFolderButton, _("Export to a new folder in")):
            self._pass_on(lambda: self._logic.export_dicom(self._result, folder), _("Wrote the series to {made}."))

    def _export_to_database(self) -> None:
        self._pass_on(lambda: self._logic.export_dicom(self._result), _("Added the series to the DICOM database."))

    def _pass_on(self, write: Callable[[], object], done: str) -> None:
        if not self._busy:
            self._status.clear()
        try:
            with slicer.util.WaitCursor():
                self._status.say(done.format(made=write()))
        except (SuperResolutionError, OSError) as error:
            self._status.refuse([_("Nothing was written: {reason}.").format(reason=str(error).removesuffix("."))])

    def _toggle_difference(self, wanted: bool) -> None:
        self._lay_over(self._logic.make_difference_overlay(self._result) if wanted else None)

    def _toggle_uncertainty(self, wanted: bool) -> None:
        with slicer.util.WaitCursor():
            self._lay_over(self._logic.make_uncertainty_overlay(self._result) if wanted else None)

    def _lay_over(self, overlay: Any) -> None:
        self.put_in_views(overlay)
        if overlay is None:
            self._logic.remove_overlay()  # which may be twice the size of the result

    def _toggle_attribution(self, wanted: bool) -> None:
        result = self._result
        self.put_in_views()

        def start() -> Any:
            point = views.crossing(geometry.own_grid(result), result.GetParentTransformNode())
            return self._logic.start_attribution(result, point)

        def finish(overlay: Any, is_undisturbed: bool) -> str:
            if self._result is not result or not is_undisturbed:
                return _("Made {name}. The views were left as they are.").format(name=overlay.GetName())
            self.put_in_views(overlay)
            return _("The overlay marks the input that shaped the result at the views' crossing; yellow weighs most.")

        if wanted:
            self._run(start, finish)
