"""What makes a folder of results a valid BIDS derivative."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ... import __version__
from ...runtime.atomic import atomic_path
from ..formats import sidecar_path, suffix_of
from .layout import DESCRIPTION

_LABEL = "superres"
_BEYOND_THE_SCHEMA = ("*.html", "*_transforms", "*_desc-*.bval", "*_desc-*.bvec", "*_desc-*_aslcontext.tsv")
"""BIDS has no rule for reports, nor for tables that are named like the derived image that they belong to."""
_SCAN_IN_DATA_SET = re.compile(r"((?:bids::)?(?:[\w+-]+/)+)(sub-[\w+-]+)\.nii(?:\.gz)?")


def derivative_name(name: Path) -> Path:
    """Both are without their extension. A derivative must not have the name of a raw file."""
    *entities, kind = name.name.split("_")
    earlier = "".join(entity.removeprefix("desc-") for entity in entities if entity.startswith("desc-"))
    others = (entity for entity in entities if not entity.startswith("desc-"))
    return name.with_name("_".join([*others, f"desc-{earlier}{_LABEL}", kind])) if entities else name


def derivative_fields(stated: Mapping[str, Any], scan: Path, output: Path) -> dict[str, Any]:
    """What BIDS demands in the sidecar of a derived image. Nothing for an output that has no BIDS name."""
    if not output.name.startswith("sub-"):
        return {}
    fields: dict[str, Any] = {"SkullStripped": stated.get("SkullStripped") is True}
    is_renamed = sidecar_path(output).name != sidecar_path(scan).name
    targets = stated.get("IntendedFor", [])
    intended = [
        f"{found[1]}{derivative_name(Path(found[2])) if is_renamed else found[2]}{suffix_of(output)}"
        for target in (targets if isinstance(targets, list) else [targets])
        if (found := _SCAN_IN_DATA_SET.fullmatch(str(target)))
    ]
    return fields | {"IntendedFor": intended} if intended else fields


def describe_derivative(folder: Path) -> None:
    """Files that are there already are kept."""
    fields = {"Name": "SuperResolution", "BIDSVersion": "1.10.0", "DatasetType": "derivative"}
    description = json.dumps({**fields, "GeneratedBy": [{"Name": "SuperResolution", "Version": __version__}]}, indent=2)
    for name, text in ((DESCRIPTION, description), (".bidsignore", "\n".join(_BEYOND_THE_SCHEMA))):
        if not os.path.lexists(folder / name):
            with atomic_path(folder / name) as partial:
                partial.write_text(text + "\n", encoding="utf-8")
