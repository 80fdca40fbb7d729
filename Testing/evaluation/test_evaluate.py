import csv
import sys
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from scipy import ndimage

from SuperResolutionLib import io
from SuperResolutionLib.cli.main import main
from SuperResolutionLib.evaluation.degradation import Degradation
from SuperResolutionLib.evaluation.metrics import slicewise_scores
from SuperResolutionLib.evaluation.phantom import make_phantom
from SuperResolutionLib.evaluation.slices import PLANES, upright_plane
from SuperResolutionLib.volume.grid import Grid
from SuperResolutionLib.volume.volume import Volume

AWKWARD_NAME = "=1+1 &amp; 50%, 'knie' $x \u00fc" + ("" if sys.platform == "win32" else ' <b>"left"') + ".nrrd"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture(scope="module")
def evaluated(tmp_path_factory, small_weights):
    folder = tmp_path_factory.mktemp("evaluated")
    io.write_volume(make_phantom((32, 36, 40)), folder / "fine" / AWKWARD_NAME)
    (folder / "fine" / "broken.nii").write_bytes(b"not an image")
    words = ["evaluate", str(folder / "fine"), "-o", str(folder), "--weights", str(small_weights), "--profile=box"]
    assert main(words) == 1
    with (folder / "results.csv").open(encoding="utf-8", newline="") as file:
        return words, list(csv.DictReader(file)), Page(folder / "report.html")


def test_the_baselines_score_what_scipys_interpolation_does(evaluated, small_weights):
    _, rows, _ = evaluated
    assert [row["method"] for row in rows] == ["Linear", "B-spline", f"MTVNet, {small_weights}"]
    truth = make_phantom((32, 36, 40)).voxels
    coarse, span = truth.reshape(16, 2, 18, 2, 20, 2).mean((1, 3, 5)), np.ptp(np.quantile(truth, [0.001, 0.999]))
    for row, order in zip(rows, (1, 3), strict=False):
        error = ndimage.zoom(coarse, 2, order=order, grid_mode=True, mode="reflect") - truth
        assert float(row["psnr_db"]) == pytest.approx(10 * np.log10(span**2 / np.mean(error**2)), abs=0.01)
        assert float(row["nrmse"]) == pytest.approx(np.linalg.norm(error) / np.linalg.norm(truth), rel=0.01)
    assert float(rows[2]["gain_db"]) == pytest.approx(float(rows[2]["psnr_db"]) - float(rows[1]["psnr_db"]), abs=1e-3)
    assert all(rows[2].values()) and not rows[0]["within_two_deviations_percent"]


def test_names_stay_text_and_the_page_stands_alone(evaluated):
    _, rows, page = evaluated
    assert rows[0]["volume"] == f"'{AWKWARD_NAME}"
    assert AWKWARD_NAME in page.texts
    assert not page.tags & {"b", "script", "link"}
    assert len(page.links) == 3 * (2 + 3 + 3 + 1)
    assert all(link.startswith("data:image/png;base64,") for link in page.links)


def test_an_unreadable_volume_is_named_and_a_report_is_not_replaced(evaluated, capsys):
    words, _, page = evaluated
    assert any(text.startswith("broken.nii was left out") for text in page.texts)
    assert main(words) == 1
    assert "--overwrite" in capsys.readouterr().err


def test_the_slicewise_protocol_scores_every_second_inner_slice_with_anatomy():
    voxels = np.zeros((48, 32, 32), np.float32)
    voxels[:32] = 50
    voxels[0, 0, 0] = 100
    truth = Volume(voxels, Grid.axis_aligned(voxels.shape))
    estimate = voxels + 30  # wrong wherever the protocol does not look
    estimate[8:32:2, 8:-8, 8:-8] = 51
    scores = slicewise_scores(truth, Degradation(profile="box").scan(truth), estimate)
    assert (scores.psnr, scores.nrmse) == pytest.approx((40, 0.02), rel=1e-3)


def test_planes_look_the_same_however_the_volume_is_stored():
    head = make_phantom((9, 11, 13))
    matrix = head.grid.index_to_lps[:, [2, 0, 1, 3]] * [-1, 1, -1, 1]
    stored = replace(head, voxels=head.voxels.transpose(2, 0, 1)[::-1, :, ::-1], grid=Grid((13, 9, 11), matrix))
    for plane in PLANES:
        ours, theirs = (upright_plane(v.voxels, v.grid, plane, np.array(v.grid.shape) // 2) for v in (head, stored))
        assert np.array_equal(ours, theirs)
    assert np.array_equal(upright_plane(head.voxels, head.grid, "Coronal", (4, 5, 6)), head.voxels[::-1, 5])
