"""Label maps, Slicer's .seg.nrrd, DICOM SEG and RTSTRUCT, with their names, colours and overlaps."""

from .reading import open_segmentation, segmentation_of, segments_in
from .writing import check_labels_destination, output_ending, write_segmentation

__all__ = [
    "check_labels_destination",
    "open_segmentation",
    "output_ending",
    "segmentation_of",
    "segments_in",
    "write_segmentation",
]
