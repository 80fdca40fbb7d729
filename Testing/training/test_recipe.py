import pytest

from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.networks.mtvnet.config import preset
from SuperResolutionLib.networks.mtvnet.unrolled.config import UnrolledConfig
from SuperResolutionLib.training.recipe import Recipe, overridden, read_recipe
from SuperResolutionLib.training.update import learning_rate


def test_the_papers_networks_get_the_papers_recipe():
    recipe = Recipe.complete({"preset": "L3"}, preset("L3"))
    assert (recipe.loss, recipe.optimiser, recipe.steps, recipe.batch_size) == ("l1", "adam", 100_000, 4)
    steps = (0, 49_999, 50_000, 70_000, 85_000, 95_000)
    rates = [learning_rate(recipe.schedule, recipe.learning_rate, recipe.fraction_done(step, 0)) for step in steps]
    assert rates == [2e-4, 2e-4, 1e-4, 5e-5, 2.5e-5, 1.25e-5]


def test_with_minutes_the_schedule_follows_the_clock():
    recipe = Recipe.complete({"minutes": 2}, UnrolledConfig())
    rates = [learning_rate(recipe.schedule, 1, recipe.fraction_done(10**6, seconds)) for seconds in (0, 6, 60, 120)]
    assert rates == pytest.approx([0.05, 1, 0.5, 0], abs=0.01)


def test_options_override_a_file_whose_weights_lie_beside_it(tmp_path):
    path = tmp_path / "recipe.toml"
    path.write_text('weights = "old.safetensors"\nminutes = 100\nseed = 3\n', encoding="utf-8-sig")
    fields = overridden(read_recipe(path), {"steps": 5})
    assert fields == {"weights": str(tmp_path / "old.safetensors"), "steps": 5, "seed": 3}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("step = 3", "unknown key 'step'"),
        ("steps = ", "not a TOML recipe"),
        ("steps = 2.5", "steps must be of type int"),
        ("steps = true", "steps must be of type int"),
        ("minutes = nan", "minutes must be a positive"),
        ("steps = 1\nminutes = 1", "not both"),
        ('loss = "l2"', "choose from l1, relative"),
        ("held_out = 1", "held_out"),
        ("scale = 1", "scale"),
    ],
)
def test_a_bad_recipe_is_refused_with_its_cause(tmp_path, text, complaint):
    (tmp_path / "recipe.toml").write_text(text)
    with pytest.raises(SuperResolutionError, match=complaint):
        Recipe(**read_recipe(tmp_path / "recipe.toml"))
