"""Super-resolution as a step of a MONAI pipeline."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

from monai.config import KeysCollection
from monai.transforms import MapTransform
from monai.utils import ensure_tuple

from ..api import check_options, super_resolve_named


class SuperResolved(MapTransform):
    """Enlarge the images at `keys`, and carry the label maps at `label_keys` along. It cannot be inverted.

    `options` are those of `super_resolve`. `guide` and `like` may be keys too; their images are left as they are.
    """

    def __init__(
        self, keys: KeysCollection, label_keys: KeysCollection = (), allow_missing_keys: bool = False, **options: Any
    ) -> None:
        self.label_keys = ensure_tuple(label_keys)
        super().__init__(list(dict.fromkeys((*ensure_tuple(keys), *self.label_keys))), allow_missing_keys)
        check_options(options)
        self.options = options

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        keys = list(self.key_iterator(data))
        scans, maps = (
            [key for key in keys if key not in self.label_keys],
            [key for key in keys if key in self.label_keys],
        )
        return {**data, **super_resolve_named(data, scans, maps, **self.options)[0]}
