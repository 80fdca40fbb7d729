import json
from dataclasses import asdict

import numpy as np
import pytest

from SuperResolutionLib.errors import SuperResolutionError, TooLargeError
from SuperResolutionLib.inputs import Inputs
from SuperResolutionLib.plan import plan_for
from SuperResolutionLib.request import Request
from SuperResolutionLib.volume.grid import Grid
from SuperResolutionLib.volume.volume import Volume

THICK = Grid.axis_aligned((20, 100, 80), (5, 0.5, 0.5))


def make_plan(grids, dtype, request):
    return plan_for(Inputs.of(*(Volume(np.broadcast_to(np.zeros((), dtype), g.shape), g) for g in grids)), request)


@pytest.mark.parametrize(
    ("spacing", "options", "expected_ijk"),
    [
        ((5, 0.5, 0.5), {}, (0.5, 0.5, 0.5)),
        ((1.5, 1, 1), {}, (1, 1, 1)),
        ((1.4, 1, 1), {}, (0.5, 0.5, 0.7)),
        ((3, 2, 1), {"scale": 2.5}, (0.4, 0.8, 1.2)),
        ((3, 2, 1), {"spacing": (0.5, 4, 1)}, (0.5, 4, 1)),
    ],
)
def test_the_output_spacing(spacing, options, expected_ijk):
    plan = make_plan([Grid.axis_aligned((8, 8, 8), spacing)], "i2", Request(**options))
    assert np.allclose(plan.grid.spacing_ijk, expected_ijk)


def test_auto_is_the_network_for_series_in_one_plane_and_the_edge_prior_for_crossing_ones():
    assert make_plan([THICK, THICK.with_spacing(THICK.spacing[::-1])], "f4", Request()).method == "edge"
    assert [make_plan([THICK] * count, "f4", Request()).method for count in (1, 3)] == ["mtvnet", "mtvnet"]
    assert make_plan([THICK], "f4", Request(adapt_minutes=1)).method == "mtvnet"
    assert make_plan([THICK], "f4", Request(inr_preset="paper")).method == "inr"
    with pytest.raises(SuperResolutionError, match="one scan at a time"):
        make_plan([THICK] * 2, "f4", Request(adapt_minutes=1))


def test_a_region_is_a_part_of_the_whole_output_with_context_around_it():
    plan = make_plan([THICK], "f4", Request(region=[(10, 10, 40), (20, 15, 50)]))
    to_whole = plan.grid.index_map_to(make_plan([THICK], "f4", Request()).grid)
    assert np.allclose(to_whole, to_whole.round())
    assert plan.grid.size_ijk == (21, 11, 20)
    assert (np.array(plan.domain.shape) > plan.grid.shape).all()
    with pytest.raises(SuperResolutionError, match="outside"):
        make_plan([THICK], "f4", Request(region=[(-50, 0, 0), (-40, 5, 5)]))


def test_absurd_requests_are_refused():
    with pytest.raises(TooLargeError, match="memory"):
        make_plan([Grid.axis_aligned((900, 900, 900))], "f4", Request(scale=30)).check_memory()
    with pytest.raises(TooLargeError, match="limits"):
        make_plan([THICK], "f4", Request(spacing=1e-300))


@pytest.mark.parametrize(
    "options",
    [
        {"scale": 2, "spacing": 1},
        {"scale": float("nan")},
        {"spacing": (1, 2)},
        {"thickness": 0},
        {"profile": "triangle"},
        {"method": "inr", "weights": "model.safetensors"},
        {"adapt_minutes": -1},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(SuperResolutionError):
        Request(**options)


def test_a_request_survives_json():
    request = Request(spacing=np.array([1, 2, 3]), profile="box", thickness=4, region=np.eye(3))
    assert Request(**json.loads(json.dumps(asdict(request)))) == request
