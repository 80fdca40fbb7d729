"""Several series of one exam: merges, guides and labels."""

import sys
from pathlib import Path

import numpy as np
import scans
import scene
import series
import slicer
from person import Person, layers, picture, reopen
from slicer.util import arrayFromVolume


def sample_data_gives_three_planes_that_merge(folder):
    Person()
    slicer.util.selectModule("SampleData")
    slicer.util.findChild(slicer.util.getModuleWidget("SampleData").parent, "ThreePlaneHeadPushButton").click()
    person = Person(clear=False)
    assert person.ui.input1Selector.currentNode().GetName() == "Head axial"
    person.pick("input2Selector", slicer.util.getNode("Head coronal"))
    person.pick("input3Selector", slicer.util.getNode("Head sagittal"))
    assert person.run("previewButton").GetSpacing() == (1, 1, 1)
    assert all(f"Head {plane}" in person.reads("reportLabel") for plane in ("axial", "coronal", "sagittal"))


def compare_shows_each_series_and_each_rows_own_segments(folder):
    def tinted(view):
        return int((np.ptp(picture(view)[20:-20, 20:-20], axis=2) > 40).sum())

    person, head = Person(), scans.small_head()
    drawn = scene.add_segmentation(head, {"Brain": arrayFromVolume(head) > 100})
    drawn.CreateClosedSurfaceRepresentation()
    person.pick("labelsSelector", drawn)
    person.pick("input2Selector", scans.small_head(axis=1, name="Coronal"))
    carried = person.panel.logic.labels_of(person.run())
    assert carried.GetClosedSurfaceInternalRepresentation("id0").GetNumberOfPoints() > 0
    person.pick("comparedBox", "Coronal")
    for hidden, shown, rows in ((drawn, carried, ("Red", "Red+")), (carried, drawn, ("Red+", "Red"))):
        hidden.SetDisplayVisibility(False)
        shown.SetDisplayVisibility(True)
        assert tinted(rows[0]) == 0 and tinted(rows[1]) > 100, rows
    reopen(folder)
    assert layers()[0].GetName() == "Coronal aligned" and person.ui.comparedBox.currentText == "Coronal"
    assert layers()[0].GetParentTransformNode().GetName() == "Coronal onto Head sharp"
    person.click("compareButton")
    assert scene.volume_names() == ["Head", "Coronal", "Head sharp"]


def exam_a_guide_is_used_reported_and_saved(folder):
    person, head = Person(), scans.small_head()
    guide = scans.small_head(name="T1", scale=-1, ratio=1)
    truth = -arrayFromVolume(guide)
    for node in (head, guide):
        scene.move(node, 20, (0, 0, 300))
    unguided = arrayFromVolume(person.run())
    person.pick("guideSelector", guide)
    assert np.linalg.norm(arrayFromVolume(person.run()) - truth) < np.linalg.norm(unguided - truth)
    reopen(folder)
    assert person.ui.guideSelector.currentNode().GetName() == "T1"
    assert "The guide T1" in person.reads("reportLabel") and "torch" not in sys.modules


def exam_one_apply_makes_every_contrast_sharp(folder):
    person, _ = Person(), scans.small_head()
    person.pick("guideSelector", scans.small_head(axis=1, name="T1", scale=-1))
    person.pick("guide2Selector", scans.small_head(axis=2, name="FLAIR", scale=3))
    person.click("sharpenGuidesBox")
    result = person.run()
    guides = person.panel.logic.sharp_guides_of(result)
    assert [node.GetName() for node in guides] == ["T1 sharp", "FLAIR sharp"]
    for node, scale in zip(guides, (-1, 3), strict=True):
        np.testing.assert_allclose(arrayFromVolume(node).mean(), scale * arrayFromVolume(result).mean(), rtol=0.05)


def exam_one_click_finds_the_series_of_the_same_contrast(folder):
    person, shared, nodes = Person(), series.t2_fields(), []
    for name, own in (("first", {}), ("density", {"EchoTime": 12}), ("tilted", {"tilt_degrees": 20})):
        series.write_series(Path(folder, name), range(0, 40, 4), SeriesDescription=name, **shared | own)
        nodes.append(scans.dicom_series(Path(folder, name)))
    person.click("findSeriesButton")
    assert [getattr(person.ui, f"input{n}Selector").currentNode() for n in (1, 2, 3)] == [nodes[0], nodes[2], None]
    assert "merging 2 series" in person.reads("needsLabel")
    reopen(folder)
    assert "tilted" in person.ui.input2Selector.currentNode().GetName()


def exam_the_result_takes_another_volumes_grid(folder):
    person, _ = Person(), scans.small_head()
    like = scans.small_head(axis=1, name="Coronal", ratio=2)
    scene.move(like, 10, (0, 0, 1))
    person.pick("likeSelector", like)
    reopen(folder)
    like, result = slicer.util.getNode("Coronal"), person.run()
    assert arrayFromVolume(result).shape == (32, 18, 28) and not person.ui.resolutionBox.enabled
    np.testing.assert_allclose(scene.world_bounds(result), scene.world_bounds(like), atol=1e-3)


def exam_a_segmentation_is_carried_with_its_names_and_colours(folder):
    person, head = Person(), scans.small_head()
    scene.move(head, 20, (0, 0, 300))
    masks = np.zeros((2, *arrayFromVolume(head).shape), bool)
    masks[0, 2:5, 8:20, 6:16] = masks[1, 3:6, 14:24, 10:20] = True
    drawn = scene.add_segmentation(head, {"Tumour": masks[0], "Oedema": masks[1]})
    before = scene.segments(drawn)
    person.pick("labelsSelector", drawn)
    person.run()
    reopen(folder)
    result = slicer.util.getNode("Head sharp")
    carried = person.panel.logic.labels_of(result)
    assert person.ui.labelsSelector.currentNode().GetName() == "Drawn" and "torch" not in sys.modules
    assert carried.GetParentTransformNode() is result.GetParentTransformNode()
    after = scene.segments(carried)
    for name, (colour, places) in before.items():
        np.testing.assert_allclose(after[name][0], colour)
        np.testing.assert_allclose(len(after[name][1]), 4 * len(places), rtol=0.03)
        np.testing.assert_allclose(after[name][1].mean(0), places.mean(0), atol=0.3)
