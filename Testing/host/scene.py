"""Things that a user does to the scene elsewhere in Slicer, and ways to look at it."""

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import numpy_to_vtk, vtk_to_numpy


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


def shift_slices(volume, shifts_ras, is_silent=False):
    """Give each slice its own shift, with a grid transform like the one that Slicer's DICOM import makes.

    That import `is_silent`: it attaches the transform with whatever its memory holds, and fills it without a signal.
    """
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
    displacements = slicer.util.arrayFromGridTransform(parent)
    displacements[:] = np.random.default_rng(0).normal(size=displacements.shape)
    volume.SetAndObserveTransformNodeID(parent.GetID())
    displacements[:] = np.asarray(shifts_ras)[:, None, None]
    if not is_silent:
        slicer.util.arrayFromGridTransformModified(parent)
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


def add_segmentation(volume, masks, name="Drawn"):
    """On the volume's voxels and under its transform. `masks` are by segment name, and each gets its own colour."""
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode", name)
    node.CreateDefaultDisplayNodes()
    matrix = vtk.vtkMatrix4x4()
    volume.GetIJKToRASMatrix(matrix)
    for number, (segment_name, mask) in enumerate(masks.items()):
        data = slicer.vtkOrientedImageData()
        data.SetImageToWorldMatrix(matrix)
        data.AllocateScalars(vtk.VTK_UNSIGNED_CHAR, 1)
        if mask.any():  # cropped, as the Segment Editor leaves it
            low, high = np.argwhere(mask).min(axis=0), np.argwhere(mask).max(axis=0)
            data.SetExtent(np.column_stack([low, high])[::-1].ravel().tolist())
            cropped = mask[tuple(map(slice, low, high + 1))].astype(np.uint8)
            data.GetPointData().SetScalars(numpy_to_vtk(cropped.ravel(), deep=True))
        segment = slicer.vtkSegment()
        segment.SetName(segment_name)
        segment.SetColor(0.2 * number, 0.4, 1)
        segment.AddRepresentation("Binary labelmap", data)
        node.GetSegmentation().AddSegment(segment, f"id{number}")
    node.SetAndObserveTransformNodeID(volume.GetTransformNodeID())
    return node


def segments(node):
    """By name: each segment's colour, and the places of its voxels in RAS, before the node's transform."""
    found, matrix = {}, vtk.vtkMatrix4x4()
    for segment in map(node.GetSegmentation().GetSegment, node.GetSegmentation().GetSegmentIDs()):
        data, ijk = segment.GetRepresentation("Binary labelmap"), np.zeros((0, 3))
        if not data.IsEmpty():
            voxels = vtk_to_numpy(data.GetPointData().GetScalars()).reshape(data.GetDimensions()[::-1])
            ijk = np.argwhere(voxels == segment.GetLabelValue())[:, ::-1] + data.GetExtent()[::2]
        data.GetImageToWorldMatrix(matrix)
        to_ras = slicer.util.arrayFromVTKMatrix(matrix)
        found[segment.GetName()] = segment.GetColor(), ijk @ to_ras[:3, :3].T + to_ras[:3, 3]
    return found
