"""What a training run keeps on disk. Every file but the log is replaced whole, so a kill at any moment is safe."""

from __future__ import annotations

import pickle
import shutil
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import SuperResolutionError
from ..runtime.atomic import SCRATCH_PREFIX, atomic_path
from ..runtime.locks import writing_in
from .recipe import overridden
from .stored import read_record, write_record

RECORD = "run.json"
_MAY_CHANGE = ("steps", "minutes", "accumulate", "gradient_checkpointing", "checkpoint_steps", "description")
"""On resuming. All but the length leave the result as it would have been."""


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def weights(self) -> Path:
        return self.path / "model.safetensors"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.pt"

    @property
    def cache(self) -> Path:
        return self.path / "cache"

    @property
    def log(self) -> Path:
        return self.path / "log.csv"

    @property
    def picture(self) -> Path:
        return self.path / "progress.png"

    @property
    def has_learnt(self) -> bool:
        return self.checkpoint.exists() or self.weights.exists()

    def locked(self) -> AbstractContextManager[None]:
        if self.path.exists() and not self.path.is_dir():
            raise SuperResolutionError(f"{self.path} is a file; a training run needs a folder")
        return writing_in(self.path)

    def recipe_fields(self, given: dict[str, Any], resume: bool) -> dict[str, Any]:
        """The fields to train with. Refuses anything that would lose earlier work or quietly change its course."""
        if not (self.path / RECORD).exists():
            if self.has_learnt or self.log.exists() or self.picture.exists():
                raise SuperResolutionError(f"{self.path} holds files that training would replace; choose a new folder")
            return given
        if not resume:
            if self.has_learnt:
                raise SuperResolutionError(f"{self.path} holds a training run; add --resume, or choose a new folder")
            return given
        stored = read_record(self.path / RECORD)["recipe"]
        for name, value in given.items():
            if name not in _MAY_CHANGE and value != stored[name]:
                raise SuperResolutionError(
                    f"{self.path} was started with {name} = {stored[name]!r}, not {value!r}; leave that option out, "
                    "or fine-tune its weights in a new folder"
                )
        if self.weights.exists() and not self.checkpoint.exists():
            raise SuperResolutionError(f"{self.checkpoint} is missing; fine-tune its weights in a new folder instead")
        return overridden(stored, given)

    def begin(self, recipe: dict[str, Any], training: list[str], validation: list[str], marks: dict[str, Any]) -> None:
        """Record what is being trained, and clear away what a killed process was writing."""
        volumes = {"training": training, "validation": validation}
        for leftover in self.path.glob(f"{SCRATCH_PREFIX}*"):
            shutil.rmtree(leftover, ignore_errors=True)
        write_record(self.path / RECORD, {"recipe": recipe, "volumes": volumes, "marks": marks})

    def read_checkpoint(self) -> dict[str, Any] | None:
        import torch

        from ..runtime.device import is_out_of_memory

        if not self.checkpoint.exists():
            return None
        try:
            return torch.load(self.checkpoint, map_location="cpu", weights_only=True)
        except (RuntimeError, EOFError, pickle.UnpicklingError) as error:
            if is_out_of_memory(error):
                raise
            raise SuperResolutionError(
                f"{self.checkpoint} is damaged; fine-tune {self.weights.name} in a new folder instead"
            ) from error

    def write_checkpoint(self, state: dict[str, Any]) -> None:
        import torch

        with atomic_path(self.checkpoint) as scratch, scratch.open("wb") as file:
            try:
                torch.save(state, file)
            except RuntimeError as error:  # closing its archive after a failed write, torch hides that failure
                raise error.__context__ or error from None
