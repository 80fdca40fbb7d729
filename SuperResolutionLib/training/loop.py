"""The training loop: one for every network, any data and any number of processes."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from dataclasses import asdict, dataclass
from functools import partial
from itertools import count
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import SuperResolutionError
from ..networks.metadata import WeightsInfo
from ..networks.weights import any_config_of, save_weights
from ..runtime.progress import Progress
from .examples import Batch
from .learner import Learner
from .logbook import Logbook
from .process_group import ProcessGroup
from .recipe import Recipe
from .run_folder import RunFolder
from .sources import Examples
from .update import gain_over_spline, learning_rate

_CHECKPOINT_SECONDS = 20.0
_CHECKPOINT_SHARE = 0.02
"""Validating, saving and drawing are spaced out to take this share of the time."""
_MAX_FAILURES = 25
"""Steps in a row without a finite loss. Fewer are normal while float16's gradient scale settles."""


@dataclass
class TrainState:
    """How far a run has come."""

    step: int = 0
    seconds: float = 0.0
    gain: float = math.nan
    """Decibels over B-spline interpolation at the last validation."""


class Trainer:
    def __init__(self, model: nn.Module, recipe: Recipe, run: RunFolder, group: ProcessGroup) -> None:
        self.recipe, self.run, self.group = recipe, run, group
        self.learner = Learner(model, recipe, group)
        self.model = self.learner.model
        self.state = TrainState()
        self.given_gain: float | None = None
        """The validation gain of the weights that are fine-tuned, as they were given."""
        self._shares = group.share(recipe.batch_size, recipe.accumulate)

    @property
    def fraction(self) -> float:
        return self.recipe.fraction_done(self.state.step, self.state.seconds)

    def restore(self, checkpoint: dict[str, Any]) -> None:
        self.learner.restore(checkpoint)
        self.state = TrainState(**checkpoint["standing"])
        self.given_gain = checkpoint.get("given_gain")  # earlier releases did not store it

    def train(
        self, examples: Examples, validation: list[Batch], progress: Progress, say: Callable[[str], None]
    ) -> None:
        """Go on to the recipe's end. Only the leading process needs validation examples."""
        state = self.state
        if self.fraction >= 1 and self.group.leads:
            self._save_weights()  # a kill may have come between the last checkpoint and its weights
        logbook = Logbook(self.run, state.step) if self.group.leads else None
        if self.group.leads and self.recipe.weights and not state.step:
            state.gain = self.given_gain = gain_over_spline(self.model, validation, self.learner.dtype)
            say(f"Step 0: {state.gain:+.2f} dB over B-spline, with the weights as they were given")
        origin = time.monotonic() - state.seconds
        next_checkpoint, failures = state.seconds + _CHECKPOINT_SECONDS, 0
        every = self.recipe.checkpoint_steps
        with closing(self._batches(examples)) as batches, closing(logbook) if logbook else nullcontext():
            parts = next(batches) if self.fraction < 1 else []
            while self.fraction < 1:
                rate = learning_rate(self.recipe.schedule, self.recipe.learning_rate, self.fraction)
                queued = self._learn(parts, rate)
                parts = next(batches)  # while a card is still at work on this step
                # Sharing the clock too makes every process follow one schedule and stop at one step.
                loss, state.seconds = self.group.mean(queued.item(), time.monotonic() - origin)
                state.step += 1
                finished = self.fraction >= 1
                failures = 0 if math.isfinite(loss) else failures + 1
                if failures == _MAX_FAILURES or (finished and failures == state.step):
                    raise self._diverged()

                if finished or (state.step % every == 0 if every else state.seconds >= next_checkpoint):
                    began = time.monotonic()
                    self.group.by_leader(partial(self._checkpoint, validation, logbook, loss, rate))
                    (cost,) = self.group.mean(time.monotonic() - began)
                    next_checkpoint = state.seconds + max(_CHECKPOINT_SECONDS, cost / _CHECKPOINT_SHARE)
                    say(self._summary())
                elif logbook:
                    logbook.add(state.step, state.seconds, loss, rate)
                progress(self.fraction, f"Step {state.step}, loss {loss:.4g}")

    def _learn(self, parts: list[Batch], rate: float) -> Tensor:
        if not self.learner.is_graphed:
            # Stochastic depth draws from torch's generator, which must not depend on where a run was resumed.
            torch.manual_seed(hash((self.recipe.seed, self.state.step, self.group.rank)) % 2**32)
        return self.learner.learn(parts, rate)

    def _batches(self, examples: Examples) -> Generator[list[Batch], None, None]:
        def make(step: int) -> list[Batch]:
            return [examples.batch(step, share, self.recipe.batch_size) for share in self._shares]

        if self.group.device.type == "cpu" or self.learner.is_graphed:
            yield from map(make, count(self.state.step))
            return
        # A thread, not a process, so that this also works inside Slicer. It reads while the GPU computes.
        with ThreadPoolExecutor(1) as reader:
            coming = reader.submit(make, self.state.step)
            for step in count(self.state.step + 1):
                ready, coming = coming, reader.submit(make, step)
                yield ready.result()

    def _checkpoint(self, validation: list[Batch], logbook: Logbook | None, loss: float, rate: float) -> None:
        assert logbook is not None
        gain = gain_over_spline(self.model, validation, self.learner.dtype)
        if not (math.isfinite(gain) and all(parameter.isfinite().all() for parameter in self.model.parameters())):
            raise self._diverged()
        self.state.gain = gain
        # The row comes first: resuming can drop a row that is ahead of the checkpoint, but not invent a missing one.
        logbook.add(self.state.step, self.state.seconds, loss, rate, gain)
        # "standing" is the key under which stored runs hold their train state.
        described = {"config": asdict(any_config_of(self.model)), "standing": asdict(self.state)}
        self.run.write_checkpoint(self.learner.state() | described | {"given_gain": self.given_gain})
        self._save_weights()
        logbook.draw()

    def _summary(self) -> str:
        state, minutes = self.state, self.state.seconds / 60
        left = f", {minutes / self.fraction - minutes:.1f} left" if self.fraction < 1 else ""
        return f"Step {state.step}: {state.gain:+.2f} dB over B-spline after {minutes:.1f} minutes{left}"

    def _save_weights(self) -> None:
        info = WeightsInfo(training=self.recipe.summary(self.state.step), trained_scale=self.recipe.scale)
        save_weights(self.model, self.run.weights, info)

    def _diverged(self) -> SuperResolutionError:
        kept = f"; {self.run.weights} keeps the last good weights" if self.run.weights.exists() else ""
        return SuperResolutionError(
            f"training diverged: the loss is not finite at step {self.state.step}{kept}; "
            "train again in a new folder with a lower learning rate"
        )
