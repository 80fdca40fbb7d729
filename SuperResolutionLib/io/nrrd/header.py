"""The text at the start of a NRRD file. Slicer lacks pynrrd, which also reads the micrometre's symbol as metres."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class NrrdHeader:
    fields: dict[str, str]
    """By name, in lower case and without spaces, since the format allows both spellings."""
    pairs: dict[str, str]
    """The free `key:=value` lines."""
    data_files: list[Path]
    """Empty if the voxels follow the header."""
    length: int

    @classmethod
    def read(cls, path: Path) -> NrrdHeader:
        fields: dict[str, str] = {}
        pairs, names = {}, []
        with path.open("rb") as file:
            if not file.readline(16).startswith(b"NRRD"):
                raise ValueError("it does not start as a NRRD does")
            while raw := file.readline(2**24).rstrip(b"\r\n"):
                line = raw.decode("utf-8", "surrogateescape").replace("\udcb5", "\u00b5")  # Latin-1's micro sign
                if fields.get("datafile", "").startswith("LIST"):
                    names.append(line)
                elif not line.startswith("#"):
                    key, mark, value = re.split("(:=|: ?)", line, maxsplit=1)
                    if mark == ":=":
                        pairs[key] = value
                    else:
                        fields[key.lower().replace(" ", "")] = value.strip()
            length = file.tell()
        if not names and "datafile" in fields:
            names = numbered_names(fields["datafile"])
        return cls(fields, pairs, [path.parent / name for name in names], length)

    def words(self, field: str) -> list[str]:
        return self.fields.get(field, "").lower().split()

    def quoted(self, field: str) -> list[str]:
        return re.findall(r'"((?:[^"\\]|\\.)*)"', self.fields.get(field, ""))

    def vectors(self, field: str) -> list[np.ndarray | None]:
        """None for an axis that has no direction."""
        found = re.findall(r"\(([^)]*)\)|none", self.fields.get(field, ""))
        vectors = (np.array(text.split(",") if text else [np.nan], np.float64) for text in found)
        return [None if np.isnan(vector).all() else vector for vector in vectors]


def numbered_names(text: str) -> list[str]:
    """One name, or those of 'slice%03d.raw FIRST LAST STEP', as NRRD and MetaImage both write it."""
    if not (match := re.fullmatch(r"(.*%\d*d.*?)\s+(-?\d+)\s+(-?\d+)\s+(-?\d+)(\s+\d+)?", text)):
        return [text]
    first, last, step = map(int, match.group(2, 3, 4))
    return [match[1] % number for number in range(first, last + (1 if step > 0 else -1), step)[: 2**20]]


def as_vectors(rows: np.ndarray) -> str:
    return " ".join("(" + ",".join(map(repr, row)) + ")" for row in rows.tolist())
