import numpy as np
import pytest
import slicer

from SuperResolutionLib import plan
from SuperResolutionLib.request import Request
from SuperResolutionLib.runtime import memory
from Testing.host import scene

X = " \N{MULTIPLICATION SIGN} "


def test_entering_the_module_picks_the_volume_on_screen(user, add_volume, truth):
    assert not user.can_use("applyButton")
    user.panel.exit()
    add_volume(truth, "First")
    slicer.util.setSliceViewerLayers(shown := add_volume(truth, "Shown"))
    user.panel.enter()
    assert user.widget("input1Selector").currentNode() is shown
    assert user.can_use("applyButton")


def test_a_scan_loaded_into_the_open_panel_becomes_the_input_unless_there_is_one(user, add_volume, truth):
    user.create_in("outputSelector")
    assert user.widget("input1Selector").currentNode() is None
    first, _second = add_volume(truth, "First"), add_volume(truth, "Second")
    assert user.widget("input1Selector").currentNode() is first and user.can_use("applyButton")
    user.pick("input1Selector", None)
    assert user.widget("input1Selector").currentNode() is None


def test_size_spacing_memory_and_time_follow_the_typing(user, head):
    assert user.reads("inputLabel") == f"28{X}36{X}8 voxels of 1{X}1{X}4 mm"
    assert user.reads("outputLabel") == f"28{X}36{X}32 voxels of 1{X}1{X}1 mm"
    assert all(word in user.reads("needsLabel") for word in (" s ", "iB of memory", "MTVNet"))
    user.pick("resolutionBox", "One spacing")
    user.type("isotropicBox", 0.5)
    assert user.reads("outputLabel").startswith(f"56{X}72{X}64 ")
    user.pick("resolutionBox", "A spacing for each")
    user.type("spacingKBox", 2)
    assert user.reads("outputLabel") == f"28{X}36{X}16 voxels of 1{X}1{X}2 mm"
    head.SetSpacing(1, 1, 8)
    assert user.reads("outputLabel").startswith(f"28{X}36{X}32 ")


def test_text_that_comes_after_returning_to_the_module_is_not_clipped(user, host, head, add_volume, truth):
    host.leave_and_return(user.panel)
    assert user.clipped_labels() == []
    user.pick("outputSelector", add_volume(truth, "A name so long that the caution about it takes lines " * 4))
    assert user.reads("notesLabel") and user.clipped_labels() == []


def test_typing_a_spacing_does_not_widen_the_panel(user, head):
    page = user.widget("forecastFrame").parentWidget()
    user.pick("resolutionBox", "A spacing for each")
    assert user.clipped_labels() == [] and page.minimumSizeHint().width() <= 370


def test_typing_the_inputs_spacing_leaves_that_axis_exactly_alone(user, gui):
    user.pick("input1Selector", scene.add_unfilled_volume((10, 64, 64), (0.48828125, 0.48828125, 3)))
    user.pick("resolutionBox", "A spacing for each")
    assert user.widget("spacingIBox").value() == 0.4883
    _, request = gui.settings.chosen_job(user.panel.logic.getParameterNode())
    assert request.spacing[:2] == (0.48828125, 0.48828125)


@pytest.fixture
def too_large(user, gui, monkeypatch):
    for module in (plan, gui.proposals):
        assert module.available_bytes is memory.available_bytes
        monkeypatch.setattr(module, "available_bytes", lambda: 3 * 2**30)
    volume = scene.add_unfilled_volume((100, 512, 512), (0.4, 0.4, 8))
    user.pick("input1Selector", volume)
    assert "3.0 GiB is free" in user.reads("problemLabel")
    assert not user.can_use("applyButton") and user.can_use("previewButton")
    return volume


def test_a_button_proposes_a_spacing_that_fits(user, too_large):
    proposed = user.reads("fitSpacingButton").removeprefix("Use ")
    user.click("fitSpacingButton")
    assert user.reads("outputLabel").endswith(proposed) and proposed.startswith(f"0.4{X}0.4{X}")
    assert user.widget("spacingKBox").value() < 8
    assert user.can_use("applyButton") and not user.reads("problemLabel") and not user.can_use("fitSpacingButton")


def test_a_button_proposes_a_region_that_fits_where_the_views_cross(user, too_large):
    scene.move(too_large, 25, (10, 0, 0))
    scene.jump_slices(point := (60, 130, 300))
    user.click("fitRegionButton")
    roi = user.widget("regionSelector").currentNode()
    assert roi.IsPointInROIWorld(point) and min(roi.GetSize()) > 100
    assert user.reads("outputLabel").endswith(f"0.4{X}0.4{X}0.4 mm")
    assert user.can_use("applyButton")


def test_apply_comes_back_when_memory_does(user, host, too_large, monkeypatch):
    monkeypatch.setattr(plan, "available_bytes", lambda: 2**40)
    host.run_until(lambda: user.can_use("applyButton"))
    assert not user.reads("problemLabel")


def test_a_spacing_beyond_all_limits_is_refused_with_a_proposal(user, head):
    user.pick("resolutionBox", "One spacing")
    user.type("isotropicBox", 0.001)
    assert "coarser spacing" in user.reads("problemLabel")
    user.click("fitSpacingButton")
    assert user.can_use("applyButton")


def test_label_maps_and_colour_volumes_are_not_offered_and_the_panel_says_why(user, head):
    assert not user.reads("notOfferedLabel")
    slicer.util.addVolumeFromArray(np.ones((3, 3, 3), np.uint8), nodeClassName="vtkMRMLLabelMapVolumeNode")
    slicer.util.addVolumeFromArray(np.ones((3, 3, 3, 3), np.uint8), nodeClassName="vtkMRMLVectorVolumeNode")
    assert user.widget("input1Selector").nodes == [None, head]
    assert "would invent labels" in user.reads("notOfferedLabel")


def test_choices_that_cannot_work_are_explained_before_apply(user, head, tmp_path):
    def refused(reason):
        return reason in user.reads("problemLabel") and not user.can_use("applyButton")

    user.pick("outputSelector", head)
    assert refused("would replace the input Head")
    empty = user.create_in("outputSelector")
    user.pick("input2Selector", head)
    assert refused("chosen twice")
    user.pick("input2Selector", empty)
    assert refused("has no voxels")
    user.pick("input2Selector", None)
    user.type("weightsEdit", tmp_path / "gone.safetensors")
    assert refused("gone.safetensors: there is no such file")
    user.type("weightsEdit", "")
    user.pick("regionSelector", scene.add_roi((500, 0, 0), (5, 5, 5)))
    assert refused("outside the volume")
    user.pick("regionSelector", None)
    assert user.can_use("applyButton")


def test_a_scan_unlike_the_training_data_gets_a_note(user, host, head):
    user.pick("methodBox", "MTVNet")
    assert not user.reads("notesLabel")
    host.dicom_values["1.0", "0008,0060"] = "PT"
    head.SetAttribute("DICOM.instanceUIDs", "1.0")
    assert "this scan is PT" in user.reads("notesLabel")
    user.pick("methodBox", "INR")
    assert not user.reads("notesLabel")


def test_automatic_keeps_pet_from_the_network_and_cautions_if_adapting_asks_for_it(user, host, head):
    host.dicom_values["1.0", "0008,0060"] = "PT"
    head.SetAttribute("DICOM.instanceUIDs", "1.0")
    assert "edge-preserving" in user.reads("needsLabel") and not user.reads("notesLabel")
    user.panel.form.change(adapt=True)
    assert "MTVNet" in user.reads("needsLabel")
    assert "this scan is PT. Use Check on this scan, or the method Edge prior" in user.reads("notesLabel")
    user.pick("methodBox", "Edge prior")
    assert user.can_use("applyButton") and not user.reads("notesLabel")


def test_an_automatic_merge_says_that_it_leaves_the_users_weights_out(user, head, add_volume, truth, tmp_path):
    user.type("weightsEdit", tmp_path / "gone.safetensors")
    user.pick("input2Selector", add_volume(truth, "Second"))
    assert "weights are left out" in user.reads("notesLabel") and user.can_use("applyButton")
    user.pick("methodBox", "MTVNet")
    assert "no such file" in user.reads("problemLabel") and not user.reads("notesLabel")


def test_settings_and_results_survive_saving_the_scene(user, head, tmp_path):
    user.pick("resolutionBox", "Enlarge by")
    user.type("scaleBox", 1.25)
    user.pick("profileBox", "Box")
    user.create_in("regionSelector")
    user.run("applyButton")
    user.type("weightsEdit", weights := str(tmp_path / 'a; "b" 100% & ü.safetensors'))
    before = [user.reads(name) for name in ("outputLabel", "reportLabel")]

    assert slicer.mrmlScene.WriteToMRB(str(tmp_path / "scene.mrb"))
    slicer.mrmlScene.Clear(False)
    assert user.widget("resolutionBox").currentText() == "Automatic" and not user.reads("reportLabel")
    assert slicer.mrmlScene.ReadFromMRB(str(tmp_path / "scene.mrb"), True)

    assert [user.reads(name) for name in ("outputLabel", "reportLabel")] == before
    assert user.widget("profileBox").currentText().startswith("Box")
    assert user.widget("weightsEdit").currentPath == weights
    assert user.can_use("compareButton")


def test_settings_of_a_newer_version_are_refused_and_kept(user, head):
    parameters = user.panel.logic.getParameterNode()
    parameters.SetParameter("Format", "2")
    parameters.SetParameter("method", '"future"')
    user.pick("methodBox", "INR")
    assert "newer" in user.reads("problemLabel") and not user.can_use("applyButton")
    assert parameters.GetParameter("method") == '"future"'
    user.click("defaultsButton")
    assert user.can_use("applyButton")


def test_the_forecast_learns_from_jobs_of_its_kind_and_size(user, gui, head):
    def plan_of(**options):
        return gui.selection.Selection((head,)).plan(Request(**options))

    def factor(plan):
        return gui.timings.expected_seconds(plan, 1, False) / plan.seconds(False)

    small, large, other = plan_of(method="edge"), plan_of(method="edge", scale=60), plan_of(method="inr")
    assert factor(small) == 1
    user.pick("methodBox", "Edge")
    user.pick("deviceBox", "CPU")
    user.run("applyButton")
    assert factor(small) != 1
    for _ in range(12):
        gui.timings.note(small, 1, False, 20 * small.seconds(False))
    assert factor(small) == pytest.approx(20, rel=0.2) and factor(other) == 1 and factor(large) < 1.5
    user.panel.enter()
    assert f"about {gui.wording.duration(factor(small) * small.seconds(False))} and" in user.reads("needsLabel")


def test_buttons_progress_and_warnings_are_in_sight_whichever_sections_are_open(user, host, head, add_volume, truth):
    host.leave_and_return(user.panel)
    for number in range(2, 9):
        user.pick(f"input{number}Selector", add_volume(truth, f"Series {number}"))
    user.pick("guideSelector", add_volume(truth, "T1"))
    user.pick("outputSelector", add_volume(truth, "An earlier result"))
    user.click("logButton")
    user.open_all_sections()
    user.click("applyButton")
    names = [
        "applyButton",
        "previewButton",
        "compareButton",
        "progressBar",
        "cancelButton",
        "statusLabel",
        "notesLabel",
    ]
    assert [name for name in names if not user.is_in_sight(name)] == []
    user.click("cancelButton")
    user.click("logButton")
    user.pick("outputSelector", head)
    assert user.is_in_sight("problemLabel") and user.is_in_sight("applyButton")
