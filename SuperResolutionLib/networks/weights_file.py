"""Finding a weights file and telling its format. It imports no torch."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from ..errors import SuperResolutionError
from ..request import SHIPPED, SHIPPED_WEIGHTS
from ..runtime.memory import describe_bytes

MAX_FILE_BYTES = 8 * 2**30
"""Six times the paper's largest checkpoint."""


def weights_path(weights: str | os.PathLike | None) -> Path:
    """With no path or 'shipped', that of the built-in weights."""
    return SHIPPED_WEIGHTS if weights is None or str(weights) == SHIPPED else Path(weights)


@contextmanager
def naming_weights(path: Path) -> Iterator[None]:
    """Refusals within it call the file "it", and get its name here."""
    try:
        yield
    except SuperResolutionError as error:
        raise SuperResolutionError(f"cannot load the weights {path}: {error}") from error


def stored_format(path: Path) -> Literal["safetensors", "pickle"]:
    if not path.is_file():
        raise SuperResolutionError(
            "that is a folder; name the file in it" if path.is_dir() else "there is no such file"
        )
    if (size := path.stat().st_size) > MAX_FILE_BYTES:
        raise SuperResolutionError(f"at {describe_bytes(size)} it is far larger than any MTVNet")
    with path.open("rb") as file:
        start = file.read(9)
    if start[8:] == b"{":
        return "safetensors"
    if start.startswith((b"PK\x03\x04", b"\x80\x02\x8a\x0a")):  # torch.save's two containers
        return "pickle"
    raise SuperResolutionError("it is neither a safetensors file nor a PyTorch checkpoint")
