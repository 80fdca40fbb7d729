"""A segmentation as SimpleITK holds a .seg.nrrd: a component for each layer, and the segments in its metadata."""

from __future__ import annotations

from dataclasses import replace

import SimpleITK as sitk

from ...volume.labels import Segment, Segmentation
from ..images import from_image, to_image
from ..source import Source
from .seg_nrrd import pairs_of, segments_from


def layers_of(image: sitk.Image, name: str) -> tuple[Source, tuple[Segment, ...]]:
    segments = segments_from({key: image.GetMetaData(key) for key in image.GetMetaDataKeys()})
    if (count := image.GetNumberOfComponentsPerPixel()) == 1:
        return from_image(image, name), segments
    layers = [sitk.VectorIndexSelectionCast(image, number) for number in range(count)]
    views = (from_image(layer, name).frames[0] for layer in layers)
    return Source(tuple(replace(view, voxels=view.voxels.copy()) for view in views)), segments


def as_image(segmentation: Segmentation) -> sitk.Image:
    layers = [to_image(Source((layer,))) for layer in segmentation.layers]
    image = sitk.Compose(layers) if len(layers) > 1 else layers[0]
    for key, text in pairs_of(segmentation).items() if segmentation.segments else ():
        image.SetMetaData(key, text)
    return image
