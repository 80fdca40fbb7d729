"""Getting torch and the packages around it into Slicer's Python. This is the extension's only use of the network."""

from __future__ import annotations

import importlib
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata

import slicer
from slicer.i18n import tr as _

from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.worker import old_numpy

from . import interpreter, torch_build, wording
from .task import Cancelled
from .worker_process import shared_worker

_OLDEST_TORCH = (2, 2)
_TORCH_VERSIONS = ">={}.{}".format(*_OLDEST_TORCH)
_OLD_NUMPY = "numpy<2"
_READERS = ("nibabel", "tifffile", "imagecodecs")
"""With these, train.py reads NIfTI and TIFF under Slicer."""
OFFERED_KEY = "SuperResolution/CompanionsOffered"


class _PipError(SuperResolutionError):
    pass


def missing_packages() -> list[str]:
    """Those without which no job runs. The user's own Python is theirs to keep up, so nothing is missing there."""
    if interpreter.other_python():
        return []
    wanting = {
        "torch": (old_numpy.installed_version("torch") or ()) < _OLDEST_TORCH,
        "safetensors": old_numpy.installed_version("safetensors") is None,
        _OLD_NUMPY: old_numpy.is_needed() and not (old_numpy.folder() / "numpy").is_dir(),
    }
    return [name for name, wanted in wanting.items() if wanted]


def _missing_companions() -> list[str]:
    """No job needs them. TotalSegmentator and nnU-Net take it that torchvision is wherever torch is."""
    if interpreter.other_python():
        return []
    missing = [name for name in ("torchvision", *_READERS) if old_numpy.installed_version(name) is None]
    if old_numpy.is_needed():
        missing += [name for name in _READERS if name not in missing and not (old_numpy.folder() / name).is_dir()]
    return missing


def ensure_packages(offer_again: bool = False) -> None:
    """Ask, then install whatever is missing. Companions alone are offered once, and jobs go on without them."""
    settings, needed, companions = slicer.app.userSettings(), missing_packages(), _missing_companions()
    if needed:
        question = _("Super Resolution needs these Python packages: {packages}. Download and install them now?")
        _install_needed(
            question.format(packages=", ".join(needed + companions).replace(_OLD_NUMPY, "numpy 1.26")), needed
        )
    elif not companions or (settings.value(OFFERED_KEY) and not offer_again):
        return
    settings.setValue(OFFERED_KEY, "yes")
    question = _(
        "Install these Python packages too: {packages}? Other extensions, such as TotalSegmentator, expect torchvision "
        "beside PyTorch, and training reads its files with the rest. Your job runs either way."
    )
    if needed or slicer.util.confirmOkCancelDisplay(question.format(packages=", ".join(companions))):
        _install_companions()


def _install_needed(question: str, needed: list[str]) -> None:
    if "torch" in needed:
        _install_torch(question)
    else:
        _confirm(question)
    if "safetensors" in needed:
        is_old_torch = (old_numpy.installed_version("torch") or ()) < (2, 4)
        _pip("safetensors<0.8" if is_old_torch else "safetensors")  # 0.8 declares that it needs torch 2.4
    if _OLD_NUMPY in missing_packages():  # known only once torch's version is
        _pip("--target", str(old_numpy.folder()), _OLD_NUMPY)


def _install_companions() -> None:
    """Naming the installed torch and numpy makes pip choose versions that suit them, rather than replace them."""
    missing = _missing_companions()
    with suppress(_PipError):  # which is in the log and the console
        if "torchvision" in missing:
            torch = metadata.version("torch")
            _pip("torchvision", f"torch=={torch}", *torch_build.installed_build_options(torch))
    with suppress(_PipError):
        if readers := [name for name in _READERS if old_numpy.installed_version(name) is None]:
            _pip(*readers, f"numpy=={metadata.version('numpy')}")
        if old_numpy.is_needed() and set(missing) & set(_READERS):
            _pip("--target", str(old_numpy.folder()), _OLD_NUMPY, *_READERS)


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
    has_extension = hasattr(slicer.modules, "pytorchutils")
    _confirm(question + "\n\n" + (wording.download_by_extension(build) if has_extension else wording.download(build)))
    try:
        if has_extension:
            _install_by_extension()
        else:
            _pip(*_torch_and_its_dependants(), *build.pip_options)
    except _PipError:
        # A hospital's network may reach its own mirror of Python's packages and nothing else.
        question = _("PyTorch could not be installed from its own server. Try Python's package index instead?")
        if (build == ordinary and not has_extension) or not slicer.util.confirmOkCancelDisplay(
            question + "\n\n" + wording.download(ordinary)
        ):
            raise
        _pip(*_torch_and_its_dependants())


def _install_by_extension() -> None:
    """Slicer's PyTorch extension. Its last step imports torch, which is the one time that Slicer's process does."""
    logic = importlib.import_module("PyTorchUtils").PyTorchUtilsLogic()
    with _installing():
        logic.installTorch(askConfirmation=False, torchVersionRequirement=_TORCH_VERSIONS)


def _torch_and_its_dependants() -> list[str]:
    """The pair that the PyTorch extension installs, and torchaudio if it is there: each suits only its own torch."""
    return ["torch" + _TORCH_VERSIONS, "torchvision", *filter(old_numpy.installed_version, ["torchaudio"])]


def _confirm(question: str) -> None:
    if not slicer.util.confirmOkCancelDisplay(question):
        raise Cancelled(_("nothing was installed"))


def _pip(*arguments: str) -> None:
    with _installing():
        slicer.util.pip_install(list(arguments))


@contextmanager
def _installing() -> Iterator[None]:
    shared_worker().release()  # Windows cannot replace files that a process has loaded
    slicer.util.setPythonConsoleVisible(True)  # where pip's log appears
    try:
        yield
    except subprocess.CalledProcessError as error:
        shared_worker().log.append(str(error))
        raise _PipError(
            _("the installation failed; check the network and the free disk space, and see the Python console")
        ) from error
    finally:
        importlib.invalidate_caches()
