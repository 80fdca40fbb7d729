"""The panel's choices as the parameter node stores them, and the job that they ask for."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np
import slicer
from slicer.i18n import tr as _

from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.request import Request

from .selection import Selection

FORMAT = 1
RESOLUTIONS = ("auto", "scale", "isotropic", "spacing")
SPACING_DECIMALS = 4

INPUT_ROLES = tuple(f"Input{number}" for number in range(1, 7))
REGION_ROLE, MASK_ROLE, OUTPUT_ROLE, RESULT_ROLE = "Region", "Mask", "Output", "Result"
GUIDE_ROLE, LIKE_ROLE, LABELS_ROLE = "Guide", "Like", "Labels"
EXAM_ROLES = (GUIDE_ROLE, LIKE_ROLE, LABELS_ROLE)
"""Each, in lower case, is a field of `Selection`."""


@dataclass(frozen=True)
class Settings:
    """Each field is one parameter, in JSON. Nodes are the parameter node's references, under the roles above."""

    resolution: str = "auto"
    scale: float = 2.0
    isotropic: float = 1.0
    spacing_i: float = 1.0
    spacing_j: float = 1.0
    spacing_k: float = 1.0
    method: str = "auto"
    profile: str = "auto"
    thickness: float = 0.0
    """0 takes it from the header, or else from the spacing."""
    weights: str = ""
    adapt: bool = False
    adapt_minutes: float = 2.0
    device: str = "auto"
    all_frames: bool = True

    @classmethod
    def load(cls, parameters: Any) -> Settings:
        if parameters.GetParameter("Format") not in ("", str(FORMAT)):
            raise SuperResolutionError(
                _("this scene's settings are from a newer Super Resolution; update it, or press Restore defaults")
            )
        stored = {field.name: parameters.GetParameter(field.name) for field in fields(cls)}
        return cls(**{name: json.loads(text) for name, text in stored.items() if text})

    def store(self, parameters: Any) -> None:
        with slicer.util.NodeModify(parameters):
            parameters.SetParameter("Format", str(FORMAT))
            for name, value in asdict(self).items():
                parameters.SetParameter(name, json.dumps(value))

    def takes_weights(self, input_count: int, is_guided: bool) -> bool:
        """Automatic leaves them out of a merge, since most that users have serve one scan. MTVNet takes no guide."""
        return self.method == "mtvnet" or (self.method == "auto" and input_count <= 1 and not is_guided)

    def can_adapt(self, input_count: int, is_guided: bool) -> bool:
        return self.takes_weights(input_count, is_guided) and input_count <= 1

    def request(self, selection: Selection) -> Request:
        job = len(selection.volumes), selection.guide is not None
        resolution = self.resolution if selection.like is None else "auto"  # the panel disables the choice then
        spacing: tuple[float, ...] = ()
        if resolution in ("isotropic", "spacing"):
            per_axis = [self.spacing_i, self.spacing_j, self.spacing_k]
            typed = np.array(per_axis if self.resolution == "spacing" else [self.isotropic] * 3)
            # Typing the input's spacing as far as the box shows it means "leave this axis alone".
            scanned = selection.grid.spacing_ijk
            same = np.abs(typed - scanned) <= 0.51 * 10**-SPACING_DECIMALS
            spacing = tuple(np.where(same, scanned, typed).tolist())
        return Request(
            method=self.method,
            scale=self.scale if resolution == "scale" else None,
            spacing=spacing,
            profile=(self.profile,),
            thickness=(self.thickness,) if self.thickness else (),
            weights=(self.weights.strip() or None) if self.takes_weights(*job) else None,
            device=self.device,
            adapt_minutes=self.adapt_minutes if self.adapt and self.can_adapt(*job) else 0,
        )


def chosen_volumes(parameters: Any) -> tuple[Any, ...]:
    """The first input, be it None, and the further ones that are chosen."""
    first, *further = (parameters.GetNodeReference(role) for role in INPUT_ROLES)
    return (first, *(volume for volume in further if volume is not None))


def nodes_read(parameters: Any) -> tuple[Any, ...]:
    """The inputs and what was chosen from the rest of the exam; some may be None."""
    return (*chosen_volumes(parameters), *map(parameters.GetNodeReference, EXAM_ROLES))


def chosen_job(parameters: Any) -> tuple[Selection, Request]:
    settings = Settings.load(parameters)
    roi, mask, output = (parameters.GetNodeReference(role) for role in (REGION_ROLE, MASK_ROLE, OUTPUT_ROLE))
    exam = {role.lower(): parameters.GetNodeReference(role) for role in EXAM_ROLES}
    selection = Selection(chosen_volumes(parameters), roi, mask, output, settings.all_frames, **exam)
    return selection, selection.on_like(settings.request(selection))
