import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.networks.loading import build_model, load_model
from SuperResolutionLib.networks.mtvnet.arithmetic import multiply_adds_per_voxel
from SuperResolutionLib.networks.mtvnet.config import preset
from SuperResolutionLib.networks.outline import NetworkOutline, outline_network
from SuperResolutionLib.networks.weights import save_weights
from Testing.one_pass import COMPACT


def test_the_built_in_network_is_outlined_with_neither_torch_nor_safetensors():
    code = (
        "import sys; sys.modules.update(torch=None, safetensors=None); "
        "from SuperResolutionLib.networks.outline import outline_network; print(outline_network())"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.stdout.strip() == str(NetworkOutline("unrolled", 1.0)), done.stderr


def test_networks_that_work_on_cubes_give_their_tiles(tiny, tmp_path):
    save_weights(tiny(context_sizes=(32, 16), window=4, scale=4), fixed := tmp_path / "fixed")
    save_weights(tiny(COMPACT, shallow_channels=(0, 8)), one_pass := tmp_path / "one-pass")
    outlines = (outline_network(fixed), outline_network(fixed, exact=True), outline_network(one_pass))
    assert [replace(outline, relative_cost=0) for outline in outlines] == [
        NetworkOutline("fixed-scale", 0, scale=4, core=16, context=32, overlap=4),
        NetworkOutline("fixed-scale", 0, scale=4, core=16, context=32, overlap=8),
        NetworkOutline("one-pass", 0, core=64, context=96, overlap=4),
    ]


@pytest.mark.parametrize("name", ["l1_x3", "l2_x2", "l3_x4"])
def test_an_authors_checkpoint_is_outlined_from_its_options(parity_folder, tmp_path, name):
    outline, config = outline_network(path := parity_folder / name / "100_G.h5"), load_model(path).config
    assert (outline.scale, outline.core, outline.context) == (config.scale, config.core, config.context)
    alone = outline_network(shutil.copy(path, tmp_path))
    assert (alone.kind, alone.is_guess, alone.context) == ("fixed-scale", True, 128)


@pytest.mark.parametrize(("content", "reason"), [(None, "no such file"), (b"\xff" * 8 + b'{"a', "damaged")])
def test_a_file_that_cannot_be_loaded_is_refused(tmp_path, content, reason):
    if content:
        (tmp_path / "model").write_bytes(content)
    with pytest.raises(SuperResolutionError, match=f"cannot load the weights .*model: .*{reason}"):
        outline_network(tmp_path / "model")


@pytest.mark.parametrize("scale", [2, 4])
def test_the_arithmetic_of_the_papers_network_is_near_torchs_count(scale):
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        build_model(preset("L1", scale)).eval().requires_grad_(False)(torch.empty(1, 1, 32, 32, 32))
    counted = counter.get_total_flops() / 2 / (32 * scale) ** 3
    assert multiply_adds_per_voxel(preset("L1", scale)) == pytest.approx(counted, rel=0.15)
