"""Series that an export has spread over several folders, as happens on a CD with a limit to the files in each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pydicom.filereader import read_partial
from pydicom.tag import Tag

from ...errors import SuperResolutionError
from ..finding import is_dicom, visible_files
from ..lazy import failures_as_messages

_OF_THE_SERIES = ("PatientID", "StudyInstanceUID", "SeriesInstanceUID")
_TAGS: list[int] = [Tag(keyword) for keyword in (*_OF_THE_SERIES, "InstanceNumber")]


def folders_to_read_together(folders: Sequence[Path]) -> dict[Path, frozenset[Path]]:
    """For each folder that shares a series with others, all of them.

    Parts of a series have different instance numbers. Copies do not, nor patients whose UIDs an anonymiser made equal.
    """
    parts: dict[tuple[str, ...], dict[Path, set[str]]] = defaultdict(lambda: defaultdict(set))
    for folder in folders:
        for file in visible_files(folder):
            # A damaged file is reported when its folder is read.
            with suppress(SuperResolutionError, OSError), failures_as_messages(file.name):
                if is_dicom(file):
                    with file.open("rb") as handle:
                        header = read_partial(handle, lambda tag, *_: tag > _TAGS[-1], force=True, specific_tags=_TAGS)
                    if header.get("SeriesInstanceUID"):
                        series = tuple(str(header.get(keyword)) for keyword in _OF_THE_SERIES)
                        parts[series][folder].add(str(header.get("InstanceNumber")))
    groups: dict[Path, frozenset[Path]] = {}
    for numbers in parts.values():
        if len(numbers) > 1 and sum(map(len, numbers.values())) == len(set().union(*numbers.values())):
            group = frozenset(numbers).union(*(groups.get(folder, ()) for folder in numbers))
            groups |= dict.fromkeys(group, group)
    return groups
