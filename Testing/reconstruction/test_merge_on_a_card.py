"""What merges ask of a graphics card, counted with none at hand."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from SuperResolutionLib import pipeline
from SuperResolutionLib.physics import scattered
from SuperResolutionLib.request import Request
from Testing.card import counted_as_for_a_card


def stacks(scanner, kind):
    volumes = scanner.orthogonal()
    if kind == "oblique":
        return [volumes[0], scanner.scan("b", (80, 5, 0)), scanner.scan("c", (0, 75, 10))]
    if kind == "moving":
        rolls = np.random.default_rng(0).integers(-2, 3, (3, 12))
        return [
            replace(
                volume, voxels=np.stack([np.roll(plane, by, 0) for plane, by in zip(volume.voxels, own, strict=True)])
            )
            for volume, own in zip(volumes, rolls, strict=True)
        ]
    return volumes


@pytest.mark.parametrize(("kind", "most_calls"), [("still", 10_000), ("oblique", 14_000), ("moving", 30_000)])
def test_a_merge_makes_few_calls_and_no_tile_waits(scanner, kind, most_calls):
    counts = counted_as_for_a_card(stacks(scanner, kind), Request(), 16e9)
    assert counts.calls.total() <= most_calls and counts.waits <= 2  # for the voxels and for the residuals


def test_moving_slices_give_the_same_voxels_whether_or_not_unseen_samples_are_picked_out(scanner, monkeypatch):
    volumes = stacks(scanner, "moving")
    picked = pipeline.enlarge(volumes, Request(device="cpu"))
    monkeypatch.setattr(scattered, "_PICKING_DEVICES", ())
    whole = pipeline.enlarge(volumes, Request(device="cpu"))
    assert picked.scans[0].slice_translation_mm > 0.5
    torch.testing.assert_close(whole.volume.voxels, picked.volume.voxels, rtol=0, atol=0.05)
