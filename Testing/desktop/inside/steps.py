"""Parts of the tests that span a restart, or that compare with something outside the application."""

import sys

import scans
import slicer
from person import Person, layers, settle


def leave_traces(scene_path):
    """Save a scene that shows the input; then empty the other Python and go into Compare. Returns the layout."""
    slicer.app.userSettings().setValue("MainWindow/RestoreGeometry", True)
    person, head = Person(), scans.small_head()
    person.run()
    slicer.util.setSliceViewerLayers(head)
    assert slicer.util.saveScene(scene_path)
    person.type("pythonEdit", "/somewhere/python")
    person.type("pythonEdit", "")
    slicer.app.layoutManager().setLayout(layout := slicer.vtkMRMLLayoutNode.SlicerLayoutOneUpGreenSliceView)
    person.click("compareButton")
    slicer.util.selectModule("Data")
    return layout


def find_traces(scene_path):
    from SuperResolutionGui import interpreter

    layout = slicer.app.layoutManager().layout
    slicer.util.loadScene(scene_path)
    person = Person(clear=False)
    return {
        "layout": layout,
        "python": interpreter.other_python(),
        "shown": layers()[0].GetName(),
        "result": person.ui.resultSelector.currentNode().GetName(),
    }


def install(archive, folder):
    assert "SuperResolution" not in slicer.util.moduleNames(), "uninstall the extension from this Slicer first"
    slicer.app.extensionsInstallPath = folder
    assert slicer.app.extensionsManagerModel().installExtension(archive)


def use_installed():
    person, _ = Person(), scans.small_head()
    return {
        "version": slicer.app.extensionsManagerModel().extensionMetadata("SuperResolution")["revision"],
        "size": person.run().GetImageData().GetDimensions(),
        "library": sys.modules["SuperResolutionLib"].__path__[0],
    }


def enlarge_dicom(folder, spacing_k, output, exact):
    person, source = Person(), scans.dicom_series(folder)
    assert not source.GetParentTransformNode().IsLinear()
    result = person.panel.logic.process(source, spacing=(*source.GetSpacing()[:2], spacing_k), exact=exact)
    settle()
    assert result.GetParentTransformNode() is None and slicer.util.saveNode(result, output)


def harden(volume, transform, output):
    slicer.mrmlScene.Clear()
    node = slicer.util.loadVolume(volume)
    node.SetAndObserveTransformNodeID(slicer.util.loadTransform(transform).GetID())
    assert node.HardenTransform() and slicer.util.saveNode(node, output)
