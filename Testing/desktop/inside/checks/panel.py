"""The panel: its widgets, its queue and what it says."""

import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import qt
import scans
import scene
import slicer
from person import Person, answer_dialog, layers, picture, press, reopen, settle, wait_until
from slicer.util import arrayFromVolume
from SuperResolutionGui import torch_build

from SuperResolutionLib.worker import old_numpy


def a_loaded_scan_is_selected_and_made_sharp_without_torch_in_slicer(folder):
    person = Person()
    head = scans.small_head()
    assert person.ui.input1Selector.currentNode() is head
    result = person.run()
    assert arrayFromVolume(result).shape == (32, 36, 28) and layers() == (result, None)
    np.testing.assert_allclose(scene.world_bounds(result), scene.world_bounds(head), atol=1e-6)
    assert "torch" not in sys.modules


def an_open_list_stays_open_while_the_panel_refreshes(folder):
    person, head = Person(), scans.small_head()
    scans.small_head(name="Other")
    (box,) = slicer.util.findChildren(person.reach("input1Selector"), className="ctkComboBox")
    box.showPopup()
    box.view().setCurrentIndex(box.model().index(2, 0, box.rootModelIndex()))  # the mouse is over another item
    head.Modified()
    is_open = box.view().visible
    box.hidePopup()
    assert is_open and person.ui.input1Selector.currentNode() is head


def emptied_weights_are_no_longer_used(folder):
    person, _ = Person(), scans.small_head()
    person.type("weightsEdit", f"{folder}/gone.safetensors")
    assert "no such file" in person.reads("problemLabel")
    person.type("weightsEdit", "")
    person.leave_and_return()
    assert person.ui.weightsEdit.currentPath == "" and person.ui.applyButton.enabled


def no_text_is_clipped_after_returning_to_the_module(folder):
    person, head = Person(), scans.small_head()
    person.leave_and_return()
    person.run()
    person.pick("outputSelector", scans.small_head(name="A volume with a long name, which the caution repeats"))
    head.SetSpacing(1, 1, 1)
    for section in ("mergeSection", "advancedSection"):
        getattr(person.ui, section).collapsed = False
    for _ in range(2):
        settle()
        labels = [label for label in slicer.util.findChildren(person.panel.parent, className="QLabel") if label.visible]
        assert {"reportLabel", "notesLabel"} <= {label.name for label in labels}
        clipped = [
            label.name for label in labels if label.wordWrap and label.height < label.heightForWidth(label.width)
        ]
        assert not clipped, clipped
        person.leave_and_return()


def no_choice_widens_the_panel(folder):
    person, _ = Person(), scans.small_head()
    width = person.panel.parent.width
    for section in slicer.util.findChildren(person.panel.parent, className="ctkCollapsibleButton"):
        section.collapsed = False
    person.pick("input2Selector", scans.small_head(axis=1, name="Coronal"))
    person.run()
    for choice in ("Enlarge by", "One spacing", "A spacing for each"):
        person.pick("resolutionBox", choice)
        settle()
        assert person.panel.parent.width <= width, (choice, person.panel.parent.width, width)
        assert person.panel.parent.minimumSizeHint.width() <= 340, person.panel.parent.minimumSizeHint


def a_new_region_does_not_tint_the_slices(folder):
    person, _ = Person(), scans.small_head()
    before = picture()
    roi = person.reach("regionSelector").addNode()
    changed = np.abs(picture() - before).max(axis=2) > 0
    np.testing.assert_allclose(roi.GetSize(), (14, 18, 16))
    assert 0 < changed.mean() < 0.05, changed.mean()


def the_preview_has_an_outline_that_no_scene_keeps(folder):
    def yellow():
        return int((np.abs(picture() - (255, 255, 0)).max(axis=2) < 30).sum())

    person, _ = Person(), scans.small_head()
    view = slicer.app.layoutManager().sliceWidget("Red").mrmlSliceNode()
    view.SetFieldOfView(*(2 * size for size in view.GetFieldOfView()))
    assert yellow() == 0
    person.run("previewButton")
    assert yellow() > 200
    reopen(folder)
    assert yellow() > 200
    person.run()
    assert yellow() == 0


def the_first_job_tells_the_size_and_a_retry_clears_the_failure(folder):
    person, _ = Person(), scans.small_head()
    questions, calls, installed = [], [], old_numpy.installed_version

    def pip_install(arguments):
        calls.append((arguments, person.reads("failureLabel")))
        if len(calls) == 1:
            answer_dialog("Cancel", questions)
            raise subprocess.CalledProcessError(1, "pip")

    with (
        mock.patch.object(old_numpy, "installed_version", lambda name: installed(name) if len(calls) > 1 else None),
        mock.patch.object(torch_build, "_nvidia_cards", list),
        mock.patch.object(slicer.util, "pip_install", pip_install),
    ):
        answer_dialog("OK", questions)
        person.click("applyButton")
        assert "check the network" in person.reads("failureLabel")
        answer_dialog("OK", questions)
        person.run()
    slicer.util.setPythonConsoleVisible(False)
    assert "for the CPU" in questions[0] and "250 MB" in questions[0], questions
    assert calls[1] == (
        ["torch>=2.2", "torchvision", *torch_build.Build(None, 0, torch_build._INDEX + "cpu").pip_options],
        "",
    )


def another_input_takes_nothing_over(folder):
    person, _ = Person(), scans.small_head()
    for number in range(2, 9):
        person.pick(f"input{number}Selector", scans.small_head(axis=number % 3, name=f"Series {number}"))
    assert "merging 8 series" in person.reads("needsLabel") and person.ui.mergeSection.text.endswith("(7)")
    person.pick("input1Selector", scans.small_head(name="Next patient"))
    assert "merging" not in person.reads("needsLabel") and person.ui.input2Selector.currentNode() is None
    assert person.ui.input3Selector.visible and not person.ui.input4Selector.visible


def ticked_volumes_are_enlarged_in_turn(folder):
    person = Person()
    for name in "ABC":
        person.reach("batchSelector").setCheckState(scans.small_head(name=name), qt.Qt.Checked)
    person.click("batchButton")
    assert [person.ui.queueList.item(row).text() for row in range(person.ui.queueList.count)] == ["B", "C"]
    person.click("unqueueButton")
    wait_until(lambda: not person.panel.busy)
    assert scene.volume_names() == ["A", "B", "C", "A sharp", "B sharp"] and not person.ui.batchSelector.checkedNodes()


def the_report_is_saved_through_the_file_dialog(folder):
    def choose():
        dialog = qt.QApplication.activeModalWidget()
        dialog.setDirectory(folder)
        press(slicer.util.findChild(dialog, "fileTypeCombo"), qt.Qt.Key_Down)
        slicer.util.findChild(dialog, "fileNameEdit").setText("report")
        dialog.accept()

    person, _ = Person(), scans.small_head()
    person.run()
    qt.QTimer.singleShot(500, choose)
    qt.QApplication.setAttribute(qt.Qt.AA_DontUseNativeDialogs)  # the system's own cannot be worked from here
    person.click("saveReportButton")
    assert "methods_sentence" in Path(folder, "report.json").read_text(encoding="utf-8")


def _all_is_in_sight(width, height):
    """The window is smaller than the screen by its title and a task bar. Data Probe and every section are open."""
    person, window = Person(), slicer.util.mainWindow()
    size_before = window.size
    window.resize(width, height - 70)
    head = scans.small_head()
    person.pick("input2Selector", scans.small_head(axis=1, name="Coronal"))
    person.pick("labelsSelector", scene.add_segmentation(head, {"Brain": arrayFromVolume(head) > 100}))
    person.pick("outputSelector", scans.small_head(name="An earlier result"))
    for section in slicer.util.findChildren(person.panel.parent, className="ctkCollapsibleButton"):
        section.collapsed = False
    person.leave_and_return()
    person.click("applyButton")
    scene.move(head, 0, (5, 0, 0))
    scene.move(slicer.util.getNode("Coronal"), 0, (5, 0, 0))
    always = ["applyButton", "previewButton", "compareButton", "notesLabel", "statusLabel"]
    hidden = [name for name in (*always, "progressBar", "cancelButton") if not person.is_in_sight(name)]
    wait_until(lambda: not person.panel.busy)
    hidden += [name for name in (*always, "warningLabel") if not person.is_in_sight(name)]
    size = window.width, window.height
    window.resize(size_before)
    assert size == (width, height - 70) and not hidden, (size, hidden)


def buttons_progress_and_warnings_are_in_sight_at_1366_by_768(folder):
    _all_is_in_sight(1366, 768)


def so_they_are_at_1920_by_1080(folder):
    _all_is_in_sight(1920, 1080)
