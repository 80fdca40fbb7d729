import numpy as np
import pytest
import slicer
from slicer.util import arrayFromVolume

from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.evaluation.phantom import thick_slice_scan
from SuperResolutionLib.volume.volume import Volume
from Testing.host import scene
from Testing.host.dicom_import import load_series
from Testing.host.series import BALL_LPS, write_series


def block(*box):
    mask = np.zeros((8, 36, 28), bool)
    mask[tuple(slice(*side) for side in box)] = True
    return mask


MASKS = {
    "Tumour <b>": block((2, 5), (8, 20), (6, 16)),
    "Overlapping": block((3, 6), (14, 24), (10, 20)),
    "Apart": block((5, 7), (28, 34), (20, 26)),
    "Unpainted": block((0, 0)),
}


@pytest.mark.parametrize("shift", [0, 1.5], ids=["on the input's voxels", "between them"])
def test_segments_keep_their_names_colours_overlaps_volumes_and_places(user, head, reopen, shift):
    drawn = scene.add_segmentation(head, MASKS)
    drawn.GetSegmentation().CollapseBinaryLabelmaps(False)
    assert drawn.GetSegmentation().GetNumberOfLayers() == 2
    parent, before = scene.move(head, 0, (0, 0, 300)), scene.segments(drawn)
    scene.move(drawn, 0, (shift, 0, 300))
    user.pick("labelsSelector", drawn)
    carried = user.panel.logic.labels_of(user.run("applyButton"))
    assert carried.GetParentTransformNode() is parent and "Drawn sharp" in user.reads("statusLabel")
    assert "grid: Unpainted." in user.reads("reportLabel")
    np.testing.assert_equal(scene.segments(drawn), before)

    after = scene.segments(user.panel.logic.labels_of(reopen()[1]))
    assert user.widget("labelsSelector").currentNode().GetName() == "Drawn" and list(after) == list(MASKS)
    for name, (colour, places) in before.items():
        assert after[name][0] == pytest.approx(colour)
        assert len(after[name][1]) == pytest.approx(4 * len(places), rel=0.03)
        if len(places):
            np.testing.assert_allclose(after[name][1].mean(0) - places.mean(0), (shift, 0, 0), atol=0.3)


def test_a_label_map_comes_back_as_one_with_its_colour_table(user, gui, head, add_volume):
    voxels = (7 * MASKS["Overlapping"] + 300 * MASKS["Apart"]).astype(np.int16)
    drawn = add_volume(Volume(voxels, gui.geometry.own_grid(head)), "Map", "vtkMRMLLabelMapVolumeNode")
    drawn.GetDisplayNode().SetAndObserveColorNodeID("vtkMRMLColorTableNodeRandom")
    logic = user.panel.logic
    carried = logic.labels_of(result := logic.process(head, labels=drawn))
    assert carried.GetClassName() == drawn.GetClassName() and set(np.unique(arrayFromVolume(carried))) == {0, 7, 300}
    assert carried.GetDisplayNode().GetColorNodeID() == "vtkMRMLColorTableNodeRandom"
    assert arrayFromVolume(carried).shape == arrayFromVolume(result).shape
    np.testing.assert_allclose(scene.world_bounds(carried), scene.world_bounds(result))
    assert logic.labels_of(logic.process(head, result)) is None and carried.GetScene()


def test_a_sequence_keeps_its_labels_while_it_plays(user, head, add_volume, truth):
    browser, shown = scene.add_sequence([add_volume(thick_slice_scan(truth), name) for name in "ab"])
    logic = user.panel.logic
    result = logic.process(browser.GetMasterSequenceNode(), labels=scene.add_segmentation(shown, MASKS))
    browser.SetSelectedItemNumber(1)
    assert list(scene.segments(logic.labels_of(result))) == list(MASKS)


def test_segments_outside_a_region_are_named(user, head):
    drawn = scene.add_segmentation(head, MASKS)
    scene.move(drawn, 0, (0.5, 0, 0))
    user.pick("labelsSelector", drawn)
    user.pick("regionSelector", scene.add_roi((-8, -8, 12), (8, 8, 8)))
    found = scene.segments(user.panel.logic.labels_of(user.run("applyButton")))
    assert len(found["Tumour <b>"][1]) and "grid: Overlapping, Apart, Unpainted." in user.reads("reportLabel")


@pytest.mark.parametrize("corrected", [True, False])
def test_labels_follow_uneven_tilted_slices_to_where_they_were_acquired(user, host, tmp_path, corrected):
    node = load_series(host, write_series(tmp_path, tilt_degrees=20), corrected)
    drawn = scene.add_segmentation(node, {"Ball": arrayFromVolume(node) > 500})
    carried = user.panel.logic.labels_of(user.panel.logic.process(node, labels=drawn))
    np.testing.assert_allclose(scene.segments(carried)["Ball"][1].mean(0), BALL_LPS * (-1, -1, 1), atol=1)


def test_what_cannot_be_carried_is_refused_and_leaves_no_node(user, head):
    astray = scene.add_segmentation(head, MASKS)
    scene.move(astray, 0, (0, 0, 900))
    for node, reason in ((head, "neither"), (scene.add_segmentation(head, {}), "is empty"), (astray, "outside")):
        with pytest.raises(SuperResolutionError, match=reason):
            user.panel.logic.process(head, labels=node)
    assert scene.volume_names() == ["Head"] and len(slicer.util.getNodesByClass("vtkMRMLSegmentationNode")) == 2


@pytest.mark.parametrize("has_surface", [True, False])
def test_segments_keep_their_surface_and_their_look(user, head, has_surface):
    drawn = scene.add_segmentation(head, MASKS)
    drawn.GetSegmentation().SetConversionParameter("Smoothing factor", "0.2")
    drawn.GetDisplayNode().SetSegmentVisibility("id1", False)
    if has_surface:
        drawn.CreateClosedSurfaceRepresentation()
    carried = user.panel.logic.labels_of(user.panel.logic.process(head, labels=drawn, method="edge"))
    assert carried.GetSegmentation().ContainsRepresentation("Closed surface") == has_surface
    assert carried.GetSegmentation().GetConversionParameter("Smoothing factor") == "0.2"
    assert [carried.GetDisplayNode().GetSegmentVisibility(name) for name in ("id0", "id1")] == [True, False]
    if has_surface:
        ours, theirs = (node.GetClosedSurfaceInternalRepresentation("id0") for node in (carried, drawn))
        np.testing.assert_allclose(ours.GetBounds(), theirs.GetBounds(), atol=1.5)


def test_each_row_of_compare_shows_only_its_own_segmentation(user, head, add_volume, truth, reopen):
    def rows():
        views = [slicer.app.layoutManager().sliceWidget(name).mrmlSliceNode().GetID() for name in ("Red", "Red+")]
        displays = {name: slicer.util.getNode(name).GetDisplayNode() for name in ("Drawn", "Drawn sharp", "Else")}
        return [[name for name in displays if displays[name].IsDisplayableInView(view)] for view in views]

    scene.add_segmentation(head, MASKS, "Else").SetReferenceImageGeometryParameterFromVolumeNode(add_volume(truth, "X"))
    user.pick("labelsSelector", scene.add_segmentation(head, MASKS))
    user.run("applyButton")
    user.click("compareButton")
    assert rows() == [["Drawn"], ["Drawn sharp"]]
    reopen()
    assert rows() == [["Drawn"], ["Drawn sharp"]]
    user.click("compareButton")
    assert rows() == [["Drawn", "Drawn sharp", "Else"]] * 2
