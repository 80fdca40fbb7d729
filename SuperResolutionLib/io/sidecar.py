"""The JSON file that BIDS and dcm2niix put beside a NIfTI file."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from ..errors import SuperResolutionError
from ..volume.header import Header
from .formats import format_of, nifti_pair, suffix_of


def sidecar_path(path: Path) -> Path:
    return path.with_name(path.name[: len(path.name) - len(suffix_of(path))] + ".json")


def sidecar_of(path: Path) -> Path | None:
    path = (nifti_pair(path) or [path])[0]
    return sidecar_path(path) if format_of(path) == "NIfTI" and sidecar_path(path).is_file() else None


def read_sidecar(path: Path) -> Header | None:
    """The header for the volume file `path`, if it has a sidecar."""
    fields = read_fields(sidecar) if (sidecar := sidecar_of(path)) else {}
    return Header.from_fields("BIDS sidecar", fields.get) if fields else None


def read_fields(sidecar: Path) -> dict[str, Any]:
    try:
        fields = json.loads(sidecar.read_bytes())
    except ValueError as error:
        raise SuperResolutionError(f"the sidecar {sidecar.name} is not valid JSON ({error}); mend or move it") from None
    return fields if isinstance(fields, dict) else {}
