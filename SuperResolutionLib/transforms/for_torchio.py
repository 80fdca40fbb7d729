"""Super-resolution as a step of a TorchIO pipeline."""

from __future__ import annotations

import inspect
from typing import Any

import torchio

from ..api import check_options, super_resolve_named


class SuperResolve(torchio.SpatialTransform):
    """Enlarge each scalar image of a subject, and carry its label maps along.

    It takes the arguments of every TorchIO transform, such as `include` and `p`, and the options of `super_resolve`.
    `guide` and `like` may name an image of the subject, which is then left as it is.
    """

    def __init__(self, **arguments: Any) -> None:
        common = inspect.signature(torchio.Transform).parameters
        super().__init__(**{name: value for name, value in arguments.items() if name in common})
        options = {name: value for name, value in arguments.items() if name not in common}
        check_options(options)
        self.args_names = list(options)  # from these attributes TorchIO writes a subject's history
        vars(self).update(options)

    def apply_transform(self, subject: torchio.Subject) -> torchio.Subject:
        chosen = subject.get_images_dict(intensity_only=False, include=self.include, exclude=self.exclude)
        maps = [name for name, image in chosen.items() if image[torchio.TYPE] != torchio.INTENSITY]
        scans = [name for name in chosen if name not in maps]
        options = {name: getattr(self, name) for name in self.args_names}
        subject.update(super_resolve_named(subject, scans, maps, **options)[0])
        subject.update_attributes()
        return subject
