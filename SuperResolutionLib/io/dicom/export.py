"""The series of an export from a PACS or a CD: what each one is, and a readable name for it."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...volume.header import Header
from ..finding import visible_files
from ..lazy import failures_as_messages
from ..source import Reading, Source
from .cine import joined_cines
from .reading import contents_at, open_stack
from .stack import Stack
from .stacks import sort_files

_LOCALISER = re.compile(r"locali[sz]er|scout|survey|surview|topogram|(?<![a-z])loc(?![a-z])", re.IGNORECASE)
_LONGEST_DESCRIPTION = 48


@dataclass(frozen=True, eq=False)
class Series:
    header: Any
    stack: Stack | None = None
    otherwise: str = ""
    """What it is, if it has no stack."""
    names: tuple[str, ...] = ()
    """A relative path that no other series of its folder has; then the shorter ones that would do without them."""

    @property
    def description(self) -> str:
        return str(self.header.get("SeriesDescription") or self.header.get("ProtocolName") or "")

    @property
    def is_one_plane(self) -> bool:
        return self.stack is not None and self.stack.is_one_plane

    @property
    def is_volume(self) -> bool:
        return self.stack is not None and not self.is_one_plane

    @property
    def identity(self) -> str:
        """It tells the parts of one series apart, and does not depend on the other files of its folder."""
        parts = (self.stack.part, self.stack.slices[0].kind, self.stack.plane.round(2).tolist()) if self.stack else ()
        return _hashed((str(self.header.get("SeriesInstanceUID")), *parts))

    @property
    def files(self) -> list[Path]:
        """Those of its slices, or the archive that holds them."""
        files = (piece.file for piece in (self.stack.slices if self.stack else ()))
        return sorted({file if isinstance(file, Path) else Path(file.root.filename) for file in files})

    def reason_to_leave(self) -> str | None:
        """Why it is not enlarged by default."""
        if "LOCALIZER" in self.header.get("ImageType", ()) or _LOCALISER.search(self.description):
            return "a localiser"
        if self.stack is None or self.is_one_plane:
            return self.otherwise or "a single slice"
        stated = Header.from_fields("", self.stack.slices[0].get)
        return "a phase image" if stated.is_phase else "a projection" if stated.derivation == "projection" else None

    def open(self, reading: Reading) -> Source:
        assert self.stack is not None
        with failures_as_messages(reading.name):
            return open_stack(self.stack, reading.name, reading)


def series_at(path: Path, *more: Path) -> list[Series]:
    """The series of a file, an archive, or one or more folders without those below them."""
    with failures_as_messages(path.name):
        files = (file for folder in (path, *more) for file in visible_files(folder))
        contents = sort_files(files) if more else contents_at(path, nearby=False)[0]
        if path.is_file() and not (contents.stacks or contents.planes):  # one slice, which stands for its series
            contents = contents_at(path)[0]
        stacks = [Series(stack.header, stack) for stack in (*contents.stacks.values(), *contents.planes)]
        return _named([*stacks, *(Series(header, otherwise=kind) for header, kind in contents.others)])


def joined_series(planes: Sequence[Series]) -> list[Series]:
    """The cines that single planes from several folders make up, and the planes that are left."""
    cines, left = joined_cines(one.stack for one in planes if one.stack)
    return _named([Series(stack.header, stack) for stack in (*cines, *left)])


def _named(found: list[Series]) -> list[Series]:
    """By number and description, in a folder for each study if there are several, and with a hash if that is shared."""
    found = sorted(found, key=_number)
    studies = [f"study-{_hashed(str(one.header.get('StudyInstanceUID')))[:8]}/" for one in found]
    has_studies = len({study for study, one in zip(studies, found, strict=True) if one.stack}) > 1
    plain = list(map(_plain_name, found))
    uses = Counter((study * has_studies + name).casefold() for study, name in zip(studies, plain, strict=True))
    named = []
    for one, study, name in zip(found, studies, plain, strict=True):
        marked = f"{name}_{one.identity[:8]}"
        own = study * has_studies + (name if uses[(study * has_studies + name).casefold()] == 1 else marked)
        named.append(replace(one, names=tuple(dict.fromkeys([own, name, marked, study + name]))))
    return named


def _number(series: Series) -> int:
    return int(series.header.get("SeriesNumber") or 0)


def _plain_name(series: Series) -> str:
    words = re.sub(r"[^\w+-]+", "_", series.description or str(series.header.get("Modality") or ""))
    part = series.stack.part.replace(" ", "-") if series.stack else ""
    return "_".join(filter(None, [str(abs(_number(series))), words[:_LONGEST_DESCRIPTION].strip("_"), part]))


def _hashed(facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()
