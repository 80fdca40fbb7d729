"""A segment's coded meaning, between DICOM's sequences and the tag in which Slicer keeps it."""

from __future__ import annotations

import re
from typing import Any

from pydicom.sr.coding import Code

from ...volume.labels import Segment

_TISSUE = Code("85756007", "SCT", "Tissue")
_TYPES, _REGIONS = "Segmentation category and type - DICOM master list", "Anatomic codes - DICOM master list"


def tags_of(description: Any) -> str:
    """From an item of a SEG's Segment Sequence."""

    def first(item: Any, keyword: str) -> Any:
        return (item.get(f"{keyword}Sequence") or [{}])[0]

    def text(item: Any) -> str:
        keywords = ("CodingSchemeDesignator", "CodeValue", "CodeMeaning")
        return "^".join(re.sub(r"[~^|]", " ", str(item.get(keyword) or "")) for keyword in keywords)

    kind, region = first(description, "SegmentedPropertyTypeCode"), first(description, "AnatomicRegion")
    types = first(description, "SegmentedPropertyCategoryCode"), kind, first(kind, "SegmentedPropertyTypeModifierCode")
    regions = region, first(region, "AnatomicRegionModifier")
    return "TerminologyEntry:" + "~".join([_TYPES, *map(text, types), _REGIONS, *map(text, regions)]) + "|"


def codes_of(segment: Segment) -> tuple[Code, Code, Code | None, Code | None, Code | None]:
    """Category and type, which DICOM demands; then the modifier of the type, the region and its modifier."""
    entry = re.search(r"(?:^|\|)TerminologyEntry:([^|]*)", segment.fields.get("Tags", ""))
    parts = [part.split("^") for part in (entry[1] if entry else "").split("~")] + [[]] * 7
    category, kind, modifier, region, side = (
        Code(part[1], part[0], part[2][:64]) if len(part) == 3 and all(part) else None
        for part in (*parts[1:4], *parts[5:7])
    )
    return category or _TISSUE, kind or _TISSUE, modifier, region, side
