"""Volumes from and to files. Each format's library is imported only when that format is met."""

from ..runtime.locks import claimed
from .destination import check_destination
from .finding import find_volumes
from .reading import open_source, read_volume
from .source import MissingSpacingError, Source
from .writing import write_source, write_volume

__all__ = [
    "MissingSpacingError",
    "Source",
    "check_destination",
    "claimed",
    "find_volumes",
    "open_source",
    "read_volume",
    "write_source",
    "write_volume",
]
