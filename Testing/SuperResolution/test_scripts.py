import ast
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import slicer

from SuperResolutionLib.errors import SuperResolutionError
from Testing.host import scene

ROOT = Path(__file__).parents[2]


@pytest.fixture
def logic(host, user):
    return host.module.SuperResolutionLogic()


def test_process_blocks_and_returns_the_result(logic, head):
    result = logic.process(head, spacing=(1, 1, 2), roi=scene.add_roi((-13.5, -17.5, 15.5), (8, 8, 8)))
    assert result.GetImageData().GetDimensions() == (8, 8, 4)


def test_a_label_map_that_was_loaded_as_a_scan_gains_no_labels(logic, gui, add_volume, truth):
    labels = np.array([0, 2, 41], np.uint8)[np.digitize(truth.voxels, [100, 450])]
    result = logic.process(add_volume(replace(truth, voxels=labels), "Labels"), spacing=(1, 1, 0.5))
    assert np.unique(slicer.util.arrayFromVolume(result)).tolist() == [0, 2, 41]
    assert "label map" in gui.wording.result(gui.results.Record.of(result).report)


def test_started_jobs_take_turns_and_report_back(logic, host, head):
    tasks, fractions, finished = [logic.start(head, spacing=(1, 1, size)) for size in (1, 3, 2)], [], []
    tasks[0].on_progress = lambda task: fractions.append(task.fraction)
    for task in tasks:
        task.on_done = finished.append
    tasks[1].cancel()
    host.run_until(lambda: len(finished) == 3)
    assert [task.result and task.result.GetSpacing()[2] for task in finished] == [None, 1, 2]
    assert fractions and fractions == sorted(fractions)
    with pytest.raises(SuperResolutionError, match="cancelled"):
        tasks[1].wait()


def test_a_callback_may_wait_for_another_job(logic, host, head):
    results = []
    logic.start(head).on_done = lambda task: results.append(logic.process(head, spacing=2))
    host.run_until(lambda: results or host.exceptions)
    assert results[0].GetSpacing() == (2, 2, 2)


def test_bad_calls_raise_at_once(logic, head):
    labels = slicer.util.addVolumeFromArray(np.ones((3, 3, 3), np.uint8), None, "Labels", "vtkMRMLLabelMapVolumeNode")
    for arguments, options, message in [
        ((labels,), {}, "Labels holds labels"),
        ((head, head), {}, "would replace the input"),
        ((head, labels), {}, "has to be a scalar volume"),
        ((head,), {"method": "magic"}, "unknown method"),
        (([],), {}, "choose an input"),
    ]:
        with pytest.raises(SuperResolutionError, match=message):
            logic.start(*arguments, **options)


def test_reload_and_test_passes_and_leaves_the_users_scene_alone(host, head):
    host.module.SuperResolutionTest().runTest()
    assert scene.volume_names() == ["Head"]


def test_the_module_has_an_icon_and_says_what_it_is_not(host):
    assert not host.description.icon.pixmap(16).isNull()
    assert "not a medical device" in host.description.helpText


def test_every_control_has_a_tooltip_and_every_message_is_plain_text():
    for widget in ElementTree.parse(ROOT / "Resources/UI/SuperResolution.ui").iter("widget"):
        properties = {item.get("name"): item[0].text for item in widget.findall("property")}
        if widget.get("class").endswith(("Box", "PushButton", "LineEdit")):
            assert properties.get("toolTip"), widget.get("name")
        if widget.get("class") == "QLabel" and "text" not in properties:  # it will hold names that users chose
            assert properties["textFormat"] == "Qt::PlainText", widget.get("name")


def test_translatable_text_is_literal_so_that_qts_tools_find_it():
    trees = [ast.parse(path.read_text(encoding="utf-8")) for path in (ROOT / "SuperResolution").rglob("*.py")]
    calls = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Call)]
    texts = [call.args[0] for call in calls if getattr(call.func, "id", None) == "_"]
    assert texts and all(isinstance(text, ast.Constant) for text in texts)


@pytest.mark.parametrize(("name", "thick_axes"), [("ThickSliceHead", [2]), ("ThreePlaneHead", [2, 1, 0])])
def test_sample_data_makes_the_tutorials_scans(user, host, name, thick_axes):
    nodes = host.samples[name]()
    assert [np.argmax(node.GetSpacing()) for node in nodes] == thick_axes
    assert all(np.ptp(slicer.util.arrayFromVolume(node)) > 500 for node in nodes)
    assert user.widget("input1Selector").currentNode() is nodes[0] is scene.layers()[0]
