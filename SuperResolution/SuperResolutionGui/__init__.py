"""The part of the extension that runs inside Slicer. It never imports torch: a worker process does the computing."""

from pathlib import Path

import SuperResolutionLib

ROOT = Path(SuperResolutionLib.__file__).resolve().parents[1]
"""The folder that holds the library and the resources."""
ICON = ROOT / "Resources" / "Icons" / "SuperResolution.png"
