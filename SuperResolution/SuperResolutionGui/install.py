"""Getting torch and safetensors into Slicer's Python. This is the extension's only use of the network."""

from __future__ import annotations

import importlib
import importlib.util
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import slicer
from slicer.i18n import tr as _

from SuperResolutionLib.errors import SuperResolutionError

from . import interpreter
from .task import Cancelled
from .worker_process import shared_worker

_OLDEST_TORCH = (2, 2)
_TORCH_VERSIONS = ">={}.{}".format(*_OLDEST_TORCH)
_OLD_NUMPY = "numpy<2"


def missing_packages() -> list[str]:
    """The user's own Python is theirs to keep up, so nothing is missing there."""
    if interpreter.other_python():
        return []
    wanting = {
        "torch": (interpreter.installed_version("torch") or ()) < _OLDEST_TORCH,
        "safetensors": interpreter.installed_version("safetensors") is None,
        _OLD_NUMPY: interpreter.needs_old_numpy() and not (interpreter.old_numpy_folder() / "numpy").is_dir(),
    }
    return [name for name, wanted in wanting.items() if wanted]


def ensure_packages() -> None:
    """Ask once, then install whatever is missing."""
    if not (missing := missing_packages()):
        return
    question = _("Super Resolution needs these Python packages: {packages}. Download and install them now?")
    question = question.format(packages=", ".join(missing).replace(_OLD_NUMPY, "numpy 1.26"))
    if "torch" in missing:
        question += "\n\n" + _("PyTorch is large: up to 3 GB to download, which can take a quarter of an hour.")
    if not slicer.util.confirmOkCancelDisplay(question):
        raise Cancelled(_("nothing was installed, so the job did not start"))
    with _installing():
        if "torch" in missing:
            # The PyTorch extension matches the NVIDIA driver. A Mac has none, and the extension would import a torch
            # that does not get along with Slicer's numpy.
            if sys.platform != "darwin" and (extension := _pytorch_extension()):
                extension.installTorch(askConfirmation=False, torchVersionRequirement=_TORCH_VERSIONS)
            else:
                slicer.util.pip_install(["torch" + _TORCH_VERSIONS])
        if "safetensors" in missing:
            slicer.util.pip_install(["safetensors"])
        importlib.invalidate_caches()
        if _OLD_NUMPY in missing_packages():  # known only once torch's version is
            slicer.util.pip_install(["--target", str(interpreter.old_numpy_folder()), _OLD_NUMPY])


def reinstall_for_nvidia() -> None:
    """Replace torch with the build that suits the NVIDIA driver, which the PyTorch extension knows how to find."""
    extension = _pytorch_extension()
    if extension is None:
        slicer.app.extensionsManagerModel().installExtensionFromServer("PyTorch")  # asks, and offers the restart
        raise Cancelled(_("this needs the PyTorch extension; once it is installed, restart Slicer and press again"))
    if "torch" in sys.modules:
        raise SuperResolutionError(_("PyTorch is in use inside Slicer; restart Slicer and press the button again"))
    question = _("Remove PyTorch and install the build for this computer's NVIDIA card? It is up to 3 GB to download.")
    if not slicer.util.confirmOkCancelDisplay(question):
        raise Cancelled(_("nothing was changed"))
    with _installing():
        extension.uninstallTorch()
        extension.installTorch(askConfirmation=False, torchVersionRequirement=_TORCH_VERSIONS)


def _pytorch_extension() -> Any:
    if importlib.util.find_spec("PyTorchUtils") is None:
        return None
    return importlib.import_module("PyTorchUtils").PyTorchUtilsLogic()


@contextmanager
def _installing() -> Iterator[None]:
    shared_worker().release()  # Windows cannot replace files that a process has loaded
    slicer.util.setPythonConsoleVisible(True)  # where pip's log appears
    try:
        yield
    except subprocess.CalledProcessError as error:
        shared_worker().log.append(str(error))
        raise SuperResolutionError(
            _("the installation failed; check the network and the free disk space, and see the Python console")
        ) from error
    finally:
        importlib.invalidate_caches()
