"""Which part may depend on what: see docs/how-it-works.md."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
LIBRARY = ROOT / "SuperResolutionLib"
FILE_LIBRARIES = {"SimpleITK", "pydicom", "highdicom", "nibabel", "tifffile", "nrrd", "zarr"}
NOT_IN_SLICER = {
    "nibabel",
    "tifffile",
    "nrrd",
    "zarr",
    "dask",
    "skimage",
    "matplotlib",
    "tqdm",
    "psutil",
    "tensorboard",
}


def named_in_imports(folder):
    """Every part of every dotted name that the folder's files import, inside functions too."""
    files = list(folder.rglob("*.py"))
    assert files
    names = []
    for node in (node for file in files for node in ast.walk(ast.parse(file.read_text("utf-8")))):
        if isinstance(node, ast.ImportFrom) and node.module:
            names.append(node.module)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            names += [alias.name for alias in node.names]
    return {part for name in names for part in name.split(".")}


def import_without(modules, missing):
    code = f"import sys; sys.modules.update(dict.fromkeys({sorted(missing)})); import {', '.join(modules)}"
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def modules_in(*folders):
    files = (file for folder in folders for file in (LIBRARY / folder).rglob("[!_]*.py"))
    return [".".join(file.relative_to(ROOT).with_suffix("").parts) for file in files]


def test_the_library_knows_nothing_of_slicer():
    assert not named_in_imports(LIBRARY) & {"slicer", "qt", "ctk", "vtk", "PySide6", "SuperResolutionGui", "Testing"}


def test_the_panel_knows_nothing_of_torch_or_the_test_host():
    assert not named_in_imports(ROOT / "SuperResolution") & {"torch", "mtvnet", "inr", "PySide6", "Testing"}


ROLES = ["volume", "physics", "calibration", "networks", "reconstruction"]


@pytest.mark.parametrize("role", ROLES)
def test_imports_point_up_the_list_of_roles_and_none_knows_of_files_or_interfaces(role):
    later = {*ROLES[ROLES.index(role) + 1 :], "training", "evaluation", "io", "cli", "worker", "pipeline", "job", "api"}
    assert not named_in_imports(LIBRARY / role) & later


def test_the_runtime_imports_no_other_role():
    assert not named_in_imports(LIBRARY / "runtime") & {*ROLES, "training", "evaluation", "io", "cli", "worker", "plan"}


def test_methods_and_training_import_on_a_bare_gpu_node():
    modules = set(modules_in("networks", "reconstruction", "training")) - {
        "SuperResolutionLib.calibration.registration"
    }  # loaded on use
    import_without(sorted(modules), FILE_LIBRARIES | NOT_IN_SLICER)


def test_the_worker_needs_only_what_slicer_has():
    import_without([*modules_in("worker"), "SuperResolutionLib.evaluation.selfcheck"], NOT_IN_SLICER)


def test_the_panel_reads_headers_and_writes_dicom_before_anything_is_installed():
    import_without(modules_in("io/dicom", "io/bids"), NOT_IN_SLICER | {"torch"})


def test_planning_needs_neither_torch_nor_scipy():
    import_without(["SuperResolutionLib.plan"], {"torch", "scipy"})


def test_options_are_parsed_without_numpy():
    commands = ["main", "run", "bids", "check", "demo", "doctor", "train", "degrade", "evaluate", "explain"]
    import_without([f"SuperResolutionLib.cli.{command}" for command in commands], {"numpy", "torch"})
