"""Check the installation and the GPU."""

from __future__ import annotations

import argparse
import json
import platform
from dataclasses import asdict
from importlib import metadata
from typing import Any

from .. import __version__
from ..errors import SuperResolutionError
from ..request import SHIPPED_WEIGHTS
from ..runtime.memory import available_bytes, describe_bytes
from .console import say

_PACKAGES = (
    "numpy",
    "scipy",
    "safetensors",
    "SimpleITK",
    "pydicom",
    "highdicom",
    "nibabel",
    "tifffile",
    "zarr",
    "dask",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")


def run(arguments: argparse.Namespace) -> int:
    """Fails only if no job could run; a card that goes unused is reported, and the CPU still works."""
    findings: dict[str, Any] = {
        "version": __version__,
        "python": platform.python_version(),
        "system": platform.platform(),
        "free_bytes": available_bytes(),
        "packages": {name: _version_of(name) for name in _PACKAGES},
        "devices": None,
        "weights": None,
        "fault": None,
    }
    try:
        from ..networks.loading import load_model
        from ..reconstruction.device_choice import describe_devices

        findings["devices"] = asdict(describe_devices())
        count = sum(parameter.numel() for parameter in load_model().parameters())
        findings["weights"] = f"{SHIPPED_WEIGHTS.name}, {count:,} parameters"
    except SuperResolutionError as error:
        findings["fault"] = f"{error}; reinstall SuperResolution" if findings["devices"] else str(error)
    except (ImportError, OSError) as error:
        findings["fault"] = f"{error}; reinstall SuperResolution"
    say(json.dumps(findings, indent=2) if arguments.json else _as_text(findings))
    return int(findings["fault"] is not None)


def _version_of(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _as_text(findings: dict[str, Any]) -> str:
    packages = findings["packages"]
    rows = {
        "SuperResolution": findings["version"],
        "Python": f"{findings['python']} on {findings['system']}",
        "Packages": ", ".join(f"{name} {version}" for name, version in packages.items() if version),
        "Not installed": ", ".join(name for name, version in packages.items() if not version),
        "Free memory": describe_bytes(findings["free_bytes"]),
    }
    if devices := findings["devices"]:
        build = f"built for CUDA {devices['cuda_version']}" if devices["cuda_version"] else "built without CUDA"
        rows |= {
            "PyTorch": f"{devices['torch_version']}, {build}, {devices['cpu_threads']} CPU thread(s)",
            "NVIDIA GPU": ", ".join(devices["nvidia_cards"]) or ("" if devices["device"] == "cuda" else "none found"),
            "Device": f"{devices['device']}: {devices['device_name']}, in {devices['precision']}",
            "GPU not used": devices["problem"],
            "To use it": devices["fix"],
        }
    rows |= {"Weights": findings["weights"], "Fault": findings["fault"]}
    return "\n".join(f"{label + ':':17}{text}" for label, text in rows.items() if text)
