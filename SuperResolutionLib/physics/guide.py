"""Another scan of the same anatomy, in any contrast, aligned and ready to lend its edges."""

from __future__ import annotations

from dataclasses import dataclass

from ..volume.volume import Volume
from .scan import Scan


@dataclass(frozen=True, eq=False)
class Guide:
    scan: Scan
    """As it was acquired, on its own intensity scale. Beyond its grid the guide means nothing."""
    picture: Volume | None
    """Sharp, parallel to the output, and mostly within 0..1. A method that fits the guide's samples needs none."""
