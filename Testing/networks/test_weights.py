import json
import shutil
import zipfile
from dataclasses import asdict

import pytest
import safetensors
import safetensors.torch
import torch

from SuperResolutionLib.cli.main import main
from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.networks import weights_file
from SuperResolutionLib.networks.loading import load_model
from SuperResolutionLib.networks.weights import WeightsInfo, save_weights

needs_safe_pickles = pytest.mark.skipif(torch.__version__ < "2.10", reason="older versions refuse checkpoints")


@pytest.fixture
def saved(tiny, tmp_path):
    save_weights(tiny(), tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


@pytest.fixture
def state(parity_folder):
    return torch.load(parity_folder / "l3_x4" / "100_G.h5", weights_only=True)


def rewrite(path, change_tensors=dict, **metadata):
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata() | metadata
    path.write_bytes(safetensors.torch.save(change_tensors(safetensors.torch.load(path.read_bytes())), metadata))


def refusal(path):
    with pytest.raises(SuperResolutionError) as caught:
        load_model(path)
    assert str(path) in str(caught.value) and "\n" not in str(caught.value)
    return str(caught.value).replace(str(path), "")


def without(state, *parts):
    return {name: tensor for name, tensor in state.items() if not any(part in name for part in parts)}


def test_a_saved_model_comes_back_whole_and_leaves_random_numbers_alone(tiny, tmp_path):
    model, info = tiny(scale=3), WeightsInfo("min-max", "corners", "zero", "Zähne, 10 steps", 2.5)
    save_weights(model, tmp_path / "model.safetensors", info)
    before = torch.get_rng_state()
    loaded = load_model(str(tmp_path / "model.safetensors"))
    assert torch.equal(torch.get_rng_state(), before)
    assert (loaded.config, loaded.info, loaded.training) == (model.config, info, False)
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), atol=0, rtol=0)


def test_a_newer_format_is_refused(saved):
    rewrite(saved, format_version="3")
    assert "format version 3" in refusal(saved)


def test_a_small_file_cannot_ask_for_a_huge_network(saved, tiny):
    huge = asdict(tiny().config) | {"width": 2048, "growth": 2048, "blocks": [16, 16], "layers": [32, 32]}
    rewrite(saved, config=json.dumps(huge))
    assert "far larger network" in refusal(saved)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda path: path.unlink(), "no such file"),
        (lambda path: path.write_bytes(b""), "neither"),
        (lambda path: path.write_bytes(b"\x89HDF\r\n\x1a\n" * 9), "neither"),
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "damaged or incomplete"),
        (lambda path: safetensors.torch.save_file({"a": torch.ones(1)}, path), "some other network"),
        (lambda path: rewrite(path, config="[1"), "description is damaged"),
        (lambda path: rewrite(path, grid="skewed"), "unknown grid"),
        (lambda path: rewrite(path, lambda tensors: without(tensors, "head.last.bias")), "head.last.bias"),
        (lambda path: rewrite(path, lambda tensors: {k: v / 0 for k, v in tensors.items()}), "not finite"),
    ],
)
def test_damaged_and_foreign_files_are_refused(saved, damage, reason):
    damage(saved)
    assert reason in refusal(saved)


def test_an_oversized_file_is_refused_unread(saved, monkeypatch):
    monkeypatch.setattr(weights_file, "MAX_FILE_BYTES", 1000)
    assert "far larger than any" in refusal(saved)


def test_older_torch_never_opens_a_pickle(tmp_path, monkeypatch):
    torch.save({}, tmp_path / "1_G.h5")
    monkeypatch.setattr(torch, "__version__", "2.9.1+cu128")
    monkeypatch.setattr(torch, "load", lambda *args, **kwargs: pytest.fail("the pickle was opened"))
    assert "superres convert" in refusal(tmp_path / "1_G.h5")


@needs_safe_pickles
class TestCheckpoints:
    @pytest.mark.parametrize(
        ("content", "reason"),
        [
            (torch.nn.Linear(1, 1), "more than tensors"),
            ({"state": {}, "param_groups": []}, "optimiser"),
            ({"conv.weight": torch.ones(1)}, "not a checkpoint of MTVNet"),
            ([1, 2], "not a checkpoint of MTVNet"),
            ({"conv.weight": torch.ones(1).expand(10**6, 10**6)}, "far larger network"),
        ],
    )
    def test_other_pickles_are_refused(self, tmp_path, content, reason):
        torch.save(content, tmp_path / "1_G.h5")
        assert reason in refusal(tmp_path / "1_G.h5")

    def test_broken_archives_are_refused(self, tmp_path):
        path = tmp_path / "1_G.h5"
        torch.save({"a": torch.ones(1000)}, path)
        path.write_bytes(path.read_bytes()[:2000])
        assert "damaged" in refusal(path)
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("archive/data.pkl", bytes(10**6))
        assert "unpacks to far more" in refusal(path)

    @pytest.mark.parametrize("zipped", [True, False])
    def test_a_complete_checkpoint_needs_no_options(self, state, tmp_path, zipped):
        torch.save({"params": state}, tmp_path / "1_E.h5", _use_new_zipfile_serialization=zipped)
        model = load_model(tmp_path / "1_E.h5")
        assert (model.config.context_sizes, model.config.scale, model.config.shift) == ((64, 32, 16), 4, True)
        assert (model.info.normalisation, model.info.grid, model.info.context) == ("min-max", "corners", "zero")

    def test_options_are_found_in_a_run_folder_and_may_hold_comments(self, parity_folder, tmp_path):
        for folder in ("saved_models", "options"):
            (tmp_path / folder).mkdir()
        path = shutil.copy(parity_folder / "l2_x2" / "100_G.h5", tmp_path / "saved_models")
        assert "options.json" in refusal(path)
        options = (parity_folder / "l2_x2" / "options.json").read_text()
        (tmp_path / "options" / "run.json").write_text(options.replace("{", '{ "data": "a://b", // a "remark"', 1))
        assert load_model(path).config.context_sizes == (64, 32)

    def test_switches_are_read_from_the_tensors_or_the_options(self, state, tmp_path):
        path = tmp_path / "1_G.h5"
        torch.save(without(state, "attn_mask", "hat_pos_embed", "hat_attn.cpb_mlp"), path)
        (tmp_path / "options.json").write_text('{"netG": {}}')
        config = load_model(path).config
        assert not (config.shift or config.carrier_bias or config.carrier_position_code)

        torch.save(without(state, "attn_mask"), path)
        (tmp_path / "options.json").write_text('{"netG": {"enable_shift": true, "enable_ct_rpb": false}}')
        config = load_model(path).config
        assert (config.shift, config.carrier_bias, config.carrier_position_code) == (True, False, True)

    @pytest.mark.parametrize(
        ("dropped", "reason"),
        [
            ("hat_attn", "carrier-free"),
            ("pre_up_conv", "upsampler"),
            ("pool", "pooled"),
            ("2.0.layers.1.mlp", "missing"),
        ],
    )
    def test_unsupported_variants_are_named(self, state, tmp_path, dropped, reason):
        torch.save(without(state, dropped), tmp_path / "1_G.h5")
        assert reason in refusal(tmp_path / "1_G.h5")

    def test_conversion_keeps_the_network_and_its_conventions(self, parity_folder, tmp_path):
        arguments = [str(parity_folder / "l1_x3" / "100_G.h5"), str(tmp_path / "model.safetensors")]
        assert main(["convert", *arguments, "--normalisation", "none"]) == 0
        original, converted = map(load_model, arguments)
        torch.testing.assert_close(converted.state_dict(), original.state_dict(), atol=0, rtol=0)
        assert (converted.info.normalisation, converted.info.grid) == ("none", "corners")
        assert main(["convert", *arguments]) == 1
