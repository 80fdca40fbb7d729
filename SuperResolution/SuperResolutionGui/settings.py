"""The panel's choices as the parameter node stores them, and the job that they ask for."""

from __future__ import annotations

import json
import re
from dataclasses import asdict, dataclass, fields, replace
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

INPUT_ROLE = "Input1"
"""Further series are "Input2" and so on, without limit and with gaps."""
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
    slice_correction: bool = True
    keep_tilt: bool = False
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
            keep_tilt=self.keep_tilt,
            slice_correction=self.slice_correction,
            adapt_minutes=self.adapt_minutes if self.adapt and self.can_adapt(*job) else 0,
        )


@dataclass(frozen=True)
class Job:
    """What Apply was pressed for. It may wait in the queue, while the scene changes."""

    selection: Selection
    settings: Settings

    @classmethod
    def chosen(cls, parameters: Any) -> Job:
        settings = Settings.load(parameters)
        roi, mask, output = (parameters.GetNodeReference(role) for role in (REGION_ROLE, MASK_ROLE, OUTPUT_ROLE))
        exam = {role.lower(): parameters.GetNodeReference(role) for role in EXAM_ROLES}
        return cls(Selection(chosen_volumes(parameters), roi, mask, output, settings.all_frames, **exam), settings)

    @property
    def name(self) -> str:
        return " + ".join(volume.GetName() for volume in self.selection.volumes)

    def as_things_are(self) -> tuple[Selection, Request]:
        selection = replace(self.selection)  # checked again, and with nothing remembered of where the nodes lay
        return selection, selection.on_like(self.settings.request(selection))


def series_role(number: int) -> str:
    """The first input is number 1."""
    return f"Input{number}"


def further_series(parameters: Any) -> dict[int, Any]:
    """The chosen ones, by their rising numbers."""
    roles = map(parameters.GetNthNodeReferenceRole, range(parameters.GetNumberOfNodeReferenceRoles()))
    numbers = sorted(int(found[1]) for role in roles if (found := re.fullmatch(r"Input(\d{1,3})", role)))
    series = {number: parameters.GetNodeReference(series_role(number)) for number in numbers if number > 1}
    return {number: volume for number, volume in series.items() if volume is not None}


def chosen_volumes(parameters: Any) -> tuple[Any, ...]:
    """The first input, be it None, and the further ones that are chosen."""
    return (parameters.GetNodeReference(INPUT_ROLE), *further_series(parameters).values())


def nodes_read(parameters: Any) -> tuple[Any, ...]:
    """The inputs and what was chosen from the rest of the exam; some may be None."""
    return (*chosen_volumes(parameters), *map(parameters.GetNodeReference, EXAM_ROLES))


def chosen_job(parameters: Any) -> tuple[Selection, Request]:
    return Job.chosen(parameters).as_things_are()
