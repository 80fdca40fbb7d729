"""Release 0.1.0's one-pass network is no longer trained. Its runs still give up their weights."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from torch import nn

from ..errors import SuperResolutionError
from ..networks.loading import load_model
from ..networks.metadata import WeightsInfo
from ..networks.weights import info_of, save_weights
from .cache import INDEX, is_cache
from .recipe import Recipe
from .run_folder import RunFolder
from .stored import read_record


def no_longer_trained(holder: Path | str, data: Path, kept: str = "") -> SuperResolutionError:
    return SuperResolutionError(
        f"{holder} holds release 0.1.0's network, which still runs but is no longer trained{kept}. "
        f'Fine-tune the built-in network on the same data instead: superres train "{data}" -o NEW --weights shipped'
    )


def recover_weights(model: nn.Module, checkpoint: dict[str, Any], recipe: Recipe, run: RunFolder, cache: Path) -> None:
    """Bring the run's weights file up to its checkpoint, since a kill may have come between the two."""
    model.load_state_dict(checkpoint["model"])
    if run.weights.exists():
        hedged = info_of(load_model(run.weights)).hedged
    else:  # as training would have decided: the network guessed the blur of simulated scans
        paired = is_cache(cache) and any(entry["coarse"] for entry in read_record(cache / INDEX)["entries"])
        hedged = recipe.profile is None and not paired
    description = recipe.summary(checkpoint["standing"]["step"])
    save_weights(model, run.weights, WeightsInfo(training=description, trained_scale=recipe.scale, hedged=hedged))
