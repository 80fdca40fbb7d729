"""From a folder of scans and a recipe to `RUN/model.safetensors`."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..errors import SuperResolutionError
from ..networks.loading import build_model, load_model
from ..networks.metadata import config_from
from ..networks.mtvnet.config import Config, preset
from ..networks.mtvnet.one_pass.config import OnePassConfig
from ..networks.mtvnet.unrolled.config import UnrolledConfig
from ..networks.weights import any_config_of
from ..request import SHIPPED
from ..runtime.device import is_out_of_memory
from ..runtime.locks import reading_in
from ..runtime.progress import Progress, silent
from .cache import is_cache
from .loop import Trainer, TrainState
from .preparation import Sources, prepare_cache, split_by_subject
from .process_group import join_process_group
from .recipe import Recipe
from .retired import no_longer_trained, recover_weights
from .run_folder import RunFolder
from .same_data import check_same_data, marks_of
from .sources import make_examples, validation_batches

_PAPER_SCALE = 4
_PAPER_CORE = 32


def train(
    sources: Sources,
    folder: Path,
    fields: dict[str, Any],
    *,
    resume: bool = False,
    cache: Path | None = None,
    device: str = "auto",
    preparing: Progress = silent,
    progress: Progress = silent,
    say: Callable[[str], None] = print,
) -> TrainState:
    """Train with the `Recipe` fields given. Under torchrun, every process calls this with the same arguments."""
    run = RunFolder(folder)
    cache = sources.data if is_cache(sources.data) else cache or run.cache
    with join_process_group(device) as group, ExitStack() as locks:
        if not group.leads:
            progress, say = silent, lambda sentence: None
        group.by_leader(lambda: locks.enter_context(run.locked()))
        fields = group.by_leader(lambda: run.recipe_fields(fields, resume))
        checkpoint = group.by_leader(run.read_checkpoint) if resume else None
        model = build_model(config_from(checkpoint["config"])) if checkpoint else first_model(Recipe(**fields))
        config = any_config_of(model)
        recipe = Recipe.complete(fields, config)
        if isinstance(config, OnePassConfig):
            data = cache if is_cache(cache) else sources.data
            if not checkpoint:
                raise no_longer_trained(str(recipe.weights), data)
            state = TrainState(**checkpoint["standing"])
            group.by_leader(partial(recover_weights, model, checkpoint, recipe, run, cache))
            if recipe.fraction_done(state.step, state.seconds) < 1:
                raise no_longer_trained(folder, data, f"; {run.weights} has its weights after step {state.step}")
            say(f"Wrote {run.weights}")
            return state
        on_cpu = group.device.type == "cpu"
        is_large = isinstance(config, Config) and config.core >= _PAPER_CORE
        if "accumulate" not in fields and on_cpu and is_large:
            # One such example keeps a CPU busy, and several at once can exhaust its memory.
            recipe = replace(recipe, accumulate=max(recipe.batch_size // group.size, 1))
        trainer = Trainer(model, recipe, run, group)
        if checkpoint:
            trainer.restore(checkpoint)
            del checkpoint

        scale = recipe.scale if config.any_ratio else config.scale
        check = partial(check_same_data, run, cache)
        entries = group.by_leader(lambda: prepare_cache(sources, cache, scale, preparing, check))
        group.by_leader(lambda: locks.enter_context(reading_in(cache)))
        training, held_out = split_by_subject(entries, recipe.held_out, recipe.seed)
        examples = make_examples(training, config, recipe, group.device, recipe.seed)
        names = [[entry.fine.name for entry in part] for part in (training, held_out)]
        group.by_leader(lambda: run.begin(asdict(recipe), names[0], names[1], marks_of(entries)))
        for sentence in [*group.notes, *_introduction(trainer, *names)]:
            say(sentence)
        try:
            validation = validation_batches(held_out or training, config, recipe, group.device) if group.leads else []
            trainer.train(examples, validation, progress, say)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise SuperResolutionError(
                f"a batch does not fit in the {'computer' if on_cpu else 'GPU'}'s memory; "
                "add --gradient-checkpointing or a larger --accumulate, with --resume"
            ) from error
        say(f"Wrote {run.weights}")
        if setback := _setback(trainer):
            say(setback)
        return trainer.state


def first_model(recipe: Recipe) -> nn.Module:
    """The weights to fine-tune, or the preset's network with its initial values."""
    if recipe.weights is not None:
        model = load_model(recipe.weights)
        config = any_config_of(model)
        if not config.any_ratio and (config.scale == 1 or recipe.scale not in (None, config.scale)):
            raise SuperResolutionError(f"{recipe.weights} enlarges {config.scale} times and can learn no other scale")
        return model
    if recipe.preset in (None, "compact"):
        config = UnrolledConfig()
    elif recipe.scale in (None, 2, 3, 4):
        config = preset(str(recipe.preset), int(recipe.scale or _PAPER_SCALE))
    else:
        raise SuperResolutionError(f"{recipe.preset} enlarges 2, 3 or 4 times; only compact learns other scales")
    torch.manual_seed(recipe.seed)
    return build_model(config)


def _introduction(trainer: Trainer, training: list[str], held_out: list[str]) -> list[str]:
    parameters = sum(parameter.numel() for parameter in trainer.model.parameters())
    processes = f" in {trainer.group.size} processes" if trainer.group.size > 1 else ""
    precision = str(trainer.learner.dtype).removeprefix("torch.")
    sentences = [
        f"Training {parameters:,} parameters on {len(training)} volume(s), "
        f"on {trainer.group.device.type} in {precision}{processes}.",
        f"Validating on {len(held_out)} volume(s) of other subjects."
        if held_out
        else "No subject is held out: validation uses the training volumes, so it overstates the gain.",
    ]
    return [*sentences, f"Resuming after step {trainer.state.step}."] if trainer.state.step else sentences


def _setback(trainer: Trainer) -> str | None:
    """A warning, if fine-tuning ended below its start by enough to show in the gains that were printed."""
    given, reached = trainer.given_gain, trainer.state.gain
    if given is None or round(reached, 2) >= round(given, 2):
        return None
    kept = "the built-in weights" if trainer.recipe.weights == SHIPPED else trainer.recipe.weights
    return (
        f"Fine-tuning ended below its start: {reached:+.2f} dB on validation, against {given:+.2f} dB at step 0. "
        f"Keep using {kept}, or train again with more volumes, for longer or with a lower --learning-rate."
    )
