"""What commands show on the terminal."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec
from typing import Any

from ..runtime.progress import Progress, silent


@contextmanager
def progress_bar(label: str = "", *, shown: bool = True) -> Iterator[Progress]:
    """A bar on stderr with the time left. Silent unless stderr is a terminal and tqdm is installed."""
    if not (shown and getattr(sys.stderr, "isatty", bool)() and find_spec("tqdm")):
        yield silent
        return
    from tqdm import tqdm

    first: list[float] = []  # time and fraction of the first report: a resumed job does not start at 0
    layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
    with tqdm(total=1.0, bar_format=layout, leave=False, miniters=0, dynamic_ncols=True) as bar:

        def report(fraction: float, stage: str) -> None:
            if not first or fraction < first[1]:
                first[:] = time.monotonic(), fraction
            seconds, gained = time.monotonic() - first[0], fraction - first[1]
            if gained > 0 and seconds > 2:
                bar.set_postfix_str(f"{tqdm.format_interval(seconds * (1 - fraction) / gained)} left", refresh=False)
            bar.set_description_str(printable(f"{label} {stage}".strip()), refresh=False)
            bar.update(min(fraction, 1.0) - bar.n)

        yield report


def say(text: str) -> None:
    """Print lines on stdout, above the bar if there is one."""
    bars: Any = sys.modules.get("tqdm")
    with bars.tqdm.external_write_mode() if bars else nullcontext():
        print("\n".join(map(printable, text.split("\n"))), flush=True)


def printable(text: str) -> str:
    """File names and headers may hold control characters, or letters that this terminal cannot encode."""
    text = "".join(letter if letter.isprintable() else "?" for letter in text)
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, "replace").decode(encoding)


def table(rows: Sequence[Sequence[str]]) -> str:
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
