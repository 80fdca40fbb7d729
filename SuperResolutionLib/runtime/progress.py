"""How long jobs report where they are."""

from collections.abc import Callable

Progress = Callable[[float, str], object]
"""Called with the finished share (0 to 1) and a short name for the stage. Raising from it cancels the job."""


def silent(fraction: float, stage: str) -> None:
    """Report to nobody."""


def part_of(progress: Progress, start: float, stop: float) -> Progress:
    """The callback for a step that fills `start` to `stop` of the whole job."""
    return lambda fraction, stage: progress(start + (stop - start) * fraction, stage)
