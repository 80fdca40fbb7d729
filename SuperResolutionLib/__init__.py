"""Super-resolution of CT and MRI volumes."""

from importlib import import_module
from typing import Any

__version__ = "0.3.0"
__all__ = ["load_model", "super_resolve"]

_HOMES = {
    "super_resolve": ".api",
    "load_model": ".api",
    "SuperResolve": ".transforms.for_torchio",
    "SuperResolved": ".transforms.for_monai",
}


def __getattr__(name: str) -> Any:
    # Slicer's own process imports this package, and must not get torch with it.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
