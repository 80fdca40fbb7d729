"""Another contrast is refused by the header, and else by the joint histogram. A blank part is no other contrast."""

from dataclasses import replace

import numpy as np
import pytest

from SuperResolutionLib import pipeline
from SuperResolutionLib.calibration import alignment
from SuperResolutionLib.calibration.contrast import is_asymmetric, is_one_protocol, reverses_tissues
from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.inputs import Inputs
from SuperResolutionLib.io import read_volume
from SuperResolutionLib.request import Request
from SuperResolutionLib.volume.header import Header


def mri(sequence, echo, repetition, inversion=None, flip=90):
    times = {"echo_time": echo, "repetition_time": repetition, "inversion_time": inversion}
    return Header(modality="MR", sequence=sequence, flip_angle=flip, **times)


T2 = mri("SE", 100, 4000)


@pytest.fixture(scope="module")
def stacks(scanner):
    return scanner.orthogonal()


def with_headers(volumes, *headers):
    return [replace(volume, header=header) for volume, header in zip(volumes, headers, strict=False)]


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        (T2, mri("SE", 12, 500), "echo time of 12 ms against 100"),
        (T2, mri("IR_SE", 110, 9000, 2500), "inversion pulse"),
        (mri("IR_SE", 90, 9000, 2500), mri("IR_SE", 60, 4000, 160), "inversion time"),
        (mri("SE", 15, 3000), mri("SE", 12, 500), "repetition time"),
        (mri("GR", 4, 20, flip=25), mri("GR", 4, 20, flip=4), "flip angle"),
        (T2, mri("GR", 2, 4), "a gradient echo against a spin echo"),
        (T2, Header(modality="CT"), "CT against MR"),
    ],
)
def test_headers_of_two_contrasts_are_refused_before_any_work(stacks, first, second, reason):
    with pytest.raises(SuperResolutionError, match=f"^coronal has another contrast than axial .*{reason}.*--guide"):
        Inputs.of(*with_headers(stacks, first, second))


@pytest.mark.parametrize(
    "second", [mri("SE", 120, 7200, flip=160), mri("SE", 90, 900), Header(modality="MR"), Header(), mri("", 104, 4000)]
)
def test_planes_of_one_exam_may_differ_in_their_timing_or_say_nothing(stacks, second):
    assert len(Inputs.of(*with_headers(stacks, T2, second)).scans) == 2
    assert is_one_protocol(T2, second) == (second.echo_time == 104)


def test_headers_of_one_protocol_outrank_the_histogram(stacks):
    curved = replace(stacks[1], voxels=stacks[1].voxels.clip(0) ** 0.25)
    with pytest.raises(SuperResolutionError, match="another contrast than axial"):
        pipeline.enlarge([stacks[0], curved], Request(spacing=2))
    assert len(pipeline.enlarge(with_headers([stacks[0], curved], T2, T2), Request(spacing=2)).scans) == 2


def test_noise_on_one_tissue_is_no_other_contrast():
    rng = np.random.default_rng(0)
    values = (rng.random(2000) < 0.8).repeat(2) + rng.normal(0, 0.1, (2, 4000))
    assert not reverses_tissues(values) and not is_asymmetric(values)


def test_grey_and_white_matter_that_swap_are_found_in_the_middle_of_a_brain(shared, make_scanner):
    t1, flair = (read_volume(shared / f"volumes/train/mr_{kind}_stroke.nii.gz") for kind in ("t1", "flair"))
    volumes = [
        make_scanner(volume.voxels[44:100, 50:106, 36:92]).scan(name, turn, extent=56)
        for volume, name, turn in ((t1, "T1", (0, 0, 0)), (flair, "FLAIR", (0, 90, 0)))
    ]
    with pytest.raises(SuperResolutionError, match=r"^FLAIR has another contrast than T1 .*swap.*--guide"):
        pipeline.enlarge(volumes, Request())


@pytest.mark.parametrize("defaced", [0, 1])
def test_a_defaced_series_merges_unbent_and_the_first_decides_about_the_face(scanner, stacks, defaced, monkeypatch):
    series = stacks[defaced]
    places = scanner.grid.to_index(series.grid.to_lps(np.moveaxis(np.indices(series.grid.shape), 0, -1)))
    face = (places[..., 0] < 24) & (places[..., 1] < 20)
    volumes = [replace(each, voxels=each.voxels * ~face) if each is series else each for each in stacks]
    result = pipeline.enlarge(volumes, Request())
    assert not result.notes and scanner.gain(result.volume, stacks[0], np.s_[28:]) > 10
    assert not any(scan.deformation_mm or scan.translation_mm > 0.1 for scan in result.scans)
    anatomy = scanner.anatomy[:20, :16]
    assert np.std(result.volume.voxels[:20, :16] - defaced * anatomy) < 0.4 * anatomy.std()
    monkeypatch.setattr(alignment, "erased_parts", lambda *_: None)
    assert any(scan.deformation_mm or scan.slices_down_weighted for scan in pipeline.enlarge(volumes, Request()).scans)
