"""The panel's choices as the parameter node stores them, and the job that they ask for."""

from __future__ import annotations

import json
import re
from dataclasses import asdict, dataclass, fields, replace
from itertools import count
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

INPUT_ROLE, LIKE_ROLE, LABELS_ROLE = "Input1", "Like", "Labels"
REGION_ROLE, MASK_ROLE, OUTPUT_ROLE, RESULT_ROLE = "Region", "Mask", "Output", "Result"


@dataclass(frozen=True)
class NumberedRoles:
    """Any number of volumes, with gaps. The role of number 1 is the stem alone, as when there could be only one."""

    stem: str
    first: int

    def role(self, number: int) -> str:
        return self.stem if number == 1 else f"{self.stem}{number}"

    def chosen(self, parameters: Any) -> dict[int, Any]:
        """By rising number."""
        roles = map(parameters.GetNthNodeReferenceRole, range(parameters.GetNumberOfNodeReferenceRoles()))
        found = (re.fullmatch(self.stem + r"(\d{0,3})", role) for role in roles)
        numbers = sorted(number for each in found if each and (number := int(each[1] or 1)) >= self.first)
        nodes = {number: parameters.GetNodeReference(self.role(number)) for number in numbers}
        return {number: node for number, node in nodes.items() if node is not None}

    def free_role(self, parameters: Any) -> str:
        taken = self.chosen(parameters)
        return self.role(next(number for number in count(self.first) if number not in taken))


FURTHER_SERIES, GUIDES = NumberedRoles("Input", 2), NumberedRoles("Guide", 1)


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
    sharpen_guides: bool = False
    uncertainty: bool = True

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
        job = len(selection.volumes), bool(selection.guides)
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
            sharpen_guides=self.sharpen_guides and bool(selection.guides),
            uncertainty=self.uncertainty,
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
        exam = tuple(GUIDES.chosen(parameters).values()), *map(parameters.GetNodeReference, (LIKE_ROLE, LABELS_ROLE))
        return cls(Selection(chosen_volumes(parameters), roi, mask, output, settings.all_frames, *exam), settings)

    @property
    def name(self) -> str:
        return " + ".join(volume.GetName() for volume in self.selection.volumes)

    def as_things_are(self) -> tuple[Selection, Request]:
        selection = replace(self.selection)  # checked again, and with nothing remembered of where the nodes lay
        return selection, selection.on_like(self.settings.request(selection))


def chosen_volumes(parameters: Any) -> tuple[Any, ...]:
    """The first input, be it None, and the further ones that are chosen."""
    return (parameters.GetNodeReference(INPUT_ROLE), *FURTHER_SERIES.chosen(parameters).values())


def nodes_read(parameters: Any) -> tuple[Any, ...]:
    """The inputs and what was chosen from the rest of the exam; some may be None."""
    return (
        *chosen_volumes(parameters),
        *GUIDES.chosen(parameters).values(),
        *map(parameters.GetNodeReference, (LIKE_ROLE, LABELS_ROLE)),
    )


def chosen_job(parameters: Any) -> tuple[Selection, Request]:
    return Job.chosen(parameters).as_things_are()
