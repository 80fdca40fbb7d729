"""Getting torch and safetensors into Slicer's Python. This is the extension's only use of the network."""

from __future__ import annotations

import importlib
import subprocess
import sys

import slicer
from slicer.i18n import tr as _

from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.worker import old_numpy

from . import interpreter, torch_build, wording
from .task import Cancelled
from .worker_process import shared_worker

_OLDEST_TORCH = (2, 2)
_TORCH = "torch>={}.{}".format(*_OLDEST_TORCH)
_OLD_NUMPY = "numpy<2"


class _PipError(SuperResolutionError):
    pass


def missing_packages() -> list[str]:
    """The user's own Python is theirs to keep up, so nothing is missing there."""
    if interpreter.other_python():
        return []
    wanting = {
        "torch": (old_numpy.installed_version("torch") or ()) < _OLDEST_TORCH,
        "safetensors": old_numpy.installed_version("safetensors") is None,
        _OLD_NUMPY: old_numpy.is_needed() and not (old_numpy.folder() / "numpy").is_dir(),
    }
    return [name for name, wanted in wanting.items() if wanted]


def ensure_packages() -> None:
    """Ask, then install whatever is missing."""
    if not (missing := missing_packages()):
        return
    question = _("Super Resolution needs these Python packages: {packages}. Download and install them now?")
    question = question.format(packages=", ".join(missing).replace(_OLD_NUMPY, "numpy 1.26"))
    if "torch" in missing:
        _install_torch(question)
    else:
        _confirm(question)
    if "safetensors" in missing:
        is_old_torch = (old_numpy.installed_version("torch") or ()) < (2, 4)
        _pip("safetensors<0.8" if is_old_torch else "safetensors")  # 0.8 declares that it needs torch 2.4
    if _OLD_NUMPY in missing_packages():  # known only once torch's version is
        _pip("--target", str(old_numpy.folder()), _OLD_NUMPY)


def reinstall_for_nvidia() -> None:
    """Replace torch with the build for the NVIDIA card. pip removes the old one only once it has the new one."""
    build = torch_build.fitting_build()
    if build.cuda is None:
        raise SuperResolutionError(_("no build of PyTorch suits this card and its driver; update the NVIDIA driver"))
    if "torch" in sys.modules:
        raise SuperResolutionError(_("PyTorch is in use inside Slicer; restart Slicer and press the button again"))
    _confirm(_("Replace the PyTorch in Slicer?") + "\n\n" + wording.download(build))
    # In two steps, since forcing it on what torch needs would also replace packages that Slicer has loaded.
    _pip(*_torch_and_its_dependants(), "--force-reinstall", "--no-deps", *build.pip_options)
    _pip(*_torch_and_its_dependants(), *build.pip_options)


def _install_torch(question: str) -> None:
    build, ordinary = torch_build.fitting_build(), torch_build.ordinary_build()
    _confirm(question + "\n\n" + wording.download(build))
    try:
        _pip(*_torch_and_its_dependants(), *build.pip_options)
    except _PipError:
        # A hospital's network may reach its own mirror of Python's packages and nothing else.
        question = _("PyTorch could not be installed from its own server. Try Python's package index instead?")
        if build == ordinary or not slicer.util.confirmOkCancelDisplay(question + "\n\n" + wording.download(ordinary)):
            raise
        _pip(*_torch_and_its_dependants())


def _torch_and_its_dependants() -> list[str]:
    """Other extensions may have installed these, which work only with the torch that they were built for."""
    return [_TORCH, *filter(old_numpy.installed_version, ("torchvision", "torchaudio"))]


def _confirm(question: str) -> None:
    if not slicer.util.confirmOkCancelDisplay(question):
        raise Cancelled(_("nothing was installed"))


def _pip(*arguments: str) -> None:
    shared_worker().release()  # Windows cannot replace files that a process has loaded
    slicer.util.setPythonConsoleVisible(True)  # where pip's log appears
    try:
        slicer.util.pip_install(list(arguments))
    except subprocess.CalledProcessError as error:
        shared_worker().log.append(str(error))
        raise _PipError(
            _("the installation failed; check the network and the free disk space, and see the Python console")
        ) from error
    finally:
        importlib.invalidate_caches()
