import ast
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from SuperResolutionLib import __version__
from tools import package

ROOT = package.ROOT


def description(text):
    """As qSlicerExtensionsManagerModel::parseExtensionDescriptionFile reads it."""
    lines = [line.split() for line in text.splitlines() if line.strip() and not line.startswith("#")]
    return {key: " ".join(words) for key, *words in lines}


def test_cmake_lists_match_the_tree():
    for path, text in package.cmake_files(ROOT).items():
        assert path.read_text(encoding="utf-8") == text, "run: python tools/package.py lists"


def test_no_kind_of_library_file_is_left_out():
    files = {path for path in (ROOT / "SuperResolutionLib").rglob("*.*") if path.is_file() and path.suffix != ".pyc"}
    listed = {ROOT / file for file in package.library_scripts(ROOT) + package.resources(ROOT)}
    assert not [path for path in files - listed if not path.name.startswith(".")]


def test_the_three_descriptions_agree():
    cmake = dict(re.findall(r'set\(EXTENSION_(\w+) "(.*)"\)', (ROOT / "CMakeLists.txt").read_text(encoding="utf-8")))
    s4ext = description((ROOT / "SuperResolution.s4ext").read_text(encoding="utf-8"))
    entry = json.loads((ROOT / "SuperResolution.json").read_text(encoding="utf-8"))
    for key in ("category", "contributors", "description", "depends", "homepage", "iconurl", "screenshoturls"):
        assert s4ext[key] == cmake[key.upper()]
    assert (entry["category"], entry["build_dependencies"]) == (s4ext["category"], [])
    assert s4ext["depends"] == "NA"  # Slicer's word for none
    assert (entry["scm_url"], entry["scm_revision"]) == (s4ext["scmurl"], s4ext["scmrevision"])


def test_dropping_the_checkout_on_slicer_finds_the_module_and_nothing_else():
    """The rules of ExtensionWizardLib/ModuleInfo.py, which reads the file in the system's encoding."""
    (script,) = (ROOT / "SuperResolution").glob("*.py")
    classes = {node.name: node for node in ast.parse(script.read_text("ascii")).body if isinstance(node, ast.ClassDef)}
    assert [base.id for base in classes[script.stem].bases] == ["ScriptedLoadableModule"]


def test_the_macos_archive_nests_under_its_revision(tmp_path):
    url = "https://example.org/SlicerSuperResolution"
    package.main(["archive", "-o", str(tmp_path), "--slicer", "5.12.3", "--macos-revision", "34567", "--url", url])
    with zipfile.ZipFile(next(tmp_path.iterdir())) as archive:
        names = archive.namelist()
        described = description(archive.read(names[0]).decode())
    assert (described["homepage"], described["scmrevision"]) == (url, __version__)
    inside = r"[^/]+/Slicer\.app/Contents/Extensions-34567/SuperResolution/(lib|share)/Slicer-5\.12/.+"
    assert all(re.fullmatch(inside, name) for name in names)


def test_an_archive_without_weights_is_refused(tmp_path):
    with pytest.raises(SystemExit, match="no weights"):
        package.write_archive(tmp_path, tmp_path, ["5.12"])
    assert not list(tmp_path.iterdir())


def installed(folder):
    """Unpacked by the code that the Extensions Manager uses."""
    import slicer

    package.main(["archive", "-o", str(folder.parent)])
    folder.mkdir()
    assert slicer.vtkArchive.UnZip(str(next(folder.parent.glob("*.zip"))), str(folder))
    (top,) = folder.iterdir()
    for version in ("5.10", "5.12"):
        assert (top / f"share/Slicer-{version}/SuperResolution.s4ext").is_file()
        modules = top / f"lib/Slicer-{version}/qt-scripted-modules"
        assert [path.name for path in modules.glob("*.py")] == ["SuperResolution.py"]
    return modules / "SuperResolution.py", modules


def checked_out(folder):
    for name in ("SuperResolution", "SuperResolutionLib", "Resources"):
        shutil.copytree(ROOT / name, folder / name)
    return folder / "SuperResolution/SuperResolution.py", folder


@pytest.mark.parametrize("place", [installed, checked_out])
def test_apply_works_under_a_path_with_spaces_and_accents(tmp_path, place):
    module, root = place(tmp_path / "Zoë's Größe 拡大")
    run = subprocess.run(
        [sys.executable, Path(__file__).with_name("apply_once.py"), module],
        env={**os.environ, "PYTHONPATH": str(ROOT / "Testing")},
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=False,
    )
    assert run.returncode == 0, run.stderr
    assert json.loads(run.stdout) == {
        "shape": [12, 12, 12],
        "mean": pytest.approx(107.5, abs=1),
        "library": str(root / "SuperResolutionLib"),
        "worker's library": str(root / "SuperResolutionLib"),
        "loaded at start": [],
        "has torch": False,
        "complaints": [],
    }
