import re
import shlex
import tomllib
from pathlib import Path

from SuperResolutionLib import io
from SuperResolutionLib.cli.main import main
from SuperResolutionLib.evaluation.phantom import make_phantom
from SuperResolutionLib.training.recipe import Recipe

DOCS = Path(__file__).resolve().parents[2] / "docs"


def test_the_documented_commands_lead_from_scans_to_a_sharper_volume(scans, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    head = make_phantom((32, 32, 32), seed=9)
    io.write_volume(head, "unseen/head.nii.gz")
    training, reference = ((DOCS / page).read_text(encoding="utf-8") for page in ("training.md", "evaluating.md"))
    text = training + reference.split("## A scan without a fine version")[1].split("\n## ")[0]
    commands = re.findall(r"^superres (.*)", text, re.MULTILINE)
    assert {command.split()[0] for command in commands} == {"train", "evaluate", "degrade", "run", "check", "explain"}
    for command in commands:
        brief = re.sub(r"--minutes \d+", "--minutes 0.001", command).replace("explain", "explain --steps 2")
        assert main([str(scans) if word == "scans" else word for word in shlex.split(brief, comments=True)]) == 0, (
            command
        )

    assert io.read_volume("sharp.nii.gz").grid.shape == head.grid.shape
    for written in ("run/progress.png", "run/tensorboard/events.*", "report/report.html", "restored.html", "map.png"):
        assert next(tmp_path.glob(written)).stat().st_size > 100
    (recipe,) = re.findall(r"```toml\n(.*?)```", text, re.DOTALL)
    assert Recipe(**tomllib.loads(recipe)).preset == "L3"
