"""Things that a user does to the scene elsewhere in Slicer, and ways to look at it."""

import numpy as np
import slicer
import vtk


def volume_names():
    return [node.GetName() for node in slicer.util.getNodesByClass("vtkMRMLVolumeNode")]


def layers(view="Red"):
    """The background and foreground nodes of a slice view."""
    composite = slicer.app.layoutManager().sliceWidget(view).mrmlSliceCompositeNode()
    identifiers = composite.GetBackgroundVolumeID(), composite.GetForegroundVolumeID()
    return tuple(slicer.mrmlScene.GetNodeByID(identifier or "") for identifier in identifiers)


def jump_slices(point_ras):
    for view in ("Red", "Green", "Yellow"):
        slicer.app.layoutManager().sliceWidget(view).mrmlSliceNode().JumpSliceByOffsetting(*point_ras)


def world_bounds(node):
    bounds = [0.0] * 6
    node.GetRASBounds(bounds)
    return np.reshape(bounds, (3, 2))


def move(node, degrees=0.0, shift_ras=(0, 0, 0)):
    """Put the node under a new linear transform: a turn about the superior axis, then a shift."""
    motion = vtk.vtkTransform()
    motion.Translate(*shift_ras)
    motion.RotateZ(degrees)
    parent = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    parent.SetMatrixTransformToParent(motion.GetMatrix())
    node.SetAndObserveTransformNodeID(parent.GetID())
    return parent


def shift_slices(volume, shifts_ras):
    """Give each slice its own shift, with a grid transform like the one that Slicer's DICOM import makes."""
    columns, rows, slices = volume.GetImageData().GetDimensions()
    field = vtk.vtkImageData()
    field.SetOrigin(volume.GetOrigin())
    field.SetDimensions(2, 2, slices)
    field.SetSpacing(np.multiply(volume.GetSpacing(), (columns, rows, 1)))
    field.AllocateScalars(vtk.VTK_DOUBLE, 3)
    directions, transform = vtk.vtkMatrix4x4(), slicer.vtkOrientedGridTransform()
    volume.GetIJKToRASDirectionMatrix(directions)
    transform.SetGridDirectionMatrix(directions)
    transform.SetDisplacementGridData(field)
    parent = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLGridTransformNode")
    parent.SetAndObserveTransformToParent(transform)
    slicer.util.arrayFromGridTransform(parent)[:] = np.asarray(shifts_ras)[:, None, None]
    slicer.util.arrayFromGridTransformModified(parent)
    volume.SetAndObserveTransformNodeID(parent.GetID())
    return parent


def add_sequence(frames, name="Cine"):
    """Volume nodes as the frames of a sequence, 40 ms apart. Returns the browser and the volume that it shows."""
    sequence = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSequenceNode", name)
    sequence.SetIndexUnit("ms")
    for number, frame in enumerate(frames):
        sequence.SetDataNodeAtValue(frame, str(40 * number))
        slicer.mrmlScene.RemoveNode(frame)
    browser = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSequenceBrowserNode")
    browser.SetAndObserveMasterSequenceNodeID(sequence.GetID())
    browser.GetProxyNode(sequence).CreateDefaultDisplayNodes()
    return browser, browser.GetProxyNode(sequence)


def add_roi(centre_ras, size):
    roi = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLMarkupsROINode", "Box")
    roi.SetCenter(*centre_ras)
    roi.SetSize(*size)
    return roi


def add_unfilled_volume(shape, spacing_ijk, name="Large"):
    """A CT-sized volume whose memory is never touched, for tests of what the panel says about it."""
    image = vtk.vtkImageData()
    image.SetDimensions(shape[::-1])
    image.AllocateScalars(vtk.VTK_SHORT, 1)
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLScalarVolumeNode", name)
    node.SetSpacing(spacing_ijk)
    node.SetAndObserveImageData(image)
    return node
