"""Numbers and reports as sentences. All of it is shown as plain text, since it holds names that users chose."""

from __future__ import annotations

from typing import Any

import numpy as np
from slicer.i18n import tr as _

from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.volume.grid import Grid

from .torch_build import Build

_TIMES = " \N{MULTIPLICATION SIGN} "
_WORTHWHILE_DB = 0.3


def _in_panel_terms(text: str) -> str:
    """The library's advice names the command line's options."""
    controls = {
        "give --no-slice-correction": _("turn off Correct slice motion under Advanced"),
        "give --content scan": _('give content="scan" in a script'),
        "--guide": _("Guides under Rest of the exam"),
        "--labels": _("Carry labels under Rest of the exam"),
    }
    for option, control in controls.items():
        text = text.replace(option, control)
    return text


def failure(error: Exception) -> str:
    """What happened and what to do, to follow a word such as "Failed:"."""
    if isinstance(error, SuperResolutionError):
        return _in_panel_terms(str(error)).removesuffix(".") + "."
    if isinstance(error, OSError):
        return _("{error}; free some disk space, or choose another temporary folder in Slicer's settings.").format(
            error=error
        )
    if isinstance(error, MemoryError):
        return _("Slicer ran out of memory; choose a coarser spacing or a region.")
    return _("an unexpected error occurred ({error!r}); please report it with the log.").format(error=error)


def spacing(values: Any) -> str:
    """Each of the values is a number, or several that are given as their span."""
    return _TIMES.join(span(np.ravel(value)) for value in values) + " mm"


def span(values: Any) -> str:
    low, high = f"{min(values):.3g}", f"{max(values):.3g}"
    return low if low == high else _("{low} to {high}").format(low=low, high=high)


def _download_size(build: Build) -> str:
    return f"{build.megabytes / 1000:g} GB" if build.megabytes >= 1000 else f"{build.megabytes} MB"


def download_by_extension(likely: Build) -> str:
    text = _("Slicer's PyTorch extension chooses the build for this computer: about {size} to download.")
    return text.format(size=_download_size(likely))


def download(build: Build) -> str:
    if build.cuda:
        text = _("This is PyTorch for NVIDIA cards (CUDA {cuda}): about {size} to download.")
    else:
        text = _("This is PyTorch for the CPU, as no NVIDIA card that it can use was found: about {size} to download.")
    return text.format(cuda=build.cuda, size=_download_size(build))


def grid(described: Grid) -> str:
    return voxels(described.size_ijk, described.spacing_ijk)


def voxels(size_ijk: Any, spacing_ijk: Any) -> str:
    return _("{size} voxels of {spacing}").format(size=_TIMES.join(map(str, size_ijk)), spacing=spacing(spacing_ijk))


def duration(seconds: float) -> str:
    if seconds < 90:
        return _("{seconds} s").format(seconds=max(round(seconds), 1) if seconds < 20 else 5 * round(seconds / 5))
    if seconds < 5400:
        return _("{minutes} min").format(minutes=round(seconds / 60))
    return _("{hours} h").format(hours=round(seconds / 3600, 1))


def method(name: str, input_count: int = 1) -> str:
    called = {"edge": _("edge-preserving reconstruction"), "mtvnet": "MTVNet", "inr": "INR"}.get(name, name)
    return (
        called if input_count == 1 else _("{method}, merging {count} series").format(method=called, count=input_count)
    )


def device(report: dict[str, Any], asked: str) -> str:
    """`report` has the fields of `device.DeviceReport`."""
    if asked not in ("auto", "cpu", report["device"]):
        return _("the chosen device cannot be used; choose Automatic under Advanced")
    if asked == "cpu" or report["device"] == "cpu":
        return _("the CPU")
    return report["device_name"]


def titled(title: str, remarks: list[str]) -> str:
    return f"{title} ({', '.join(remarks)})" if remarks else title


def names(nodes: Any) -> str:
    return ", ".join(node.GetName() for node in nodes)


def found_series(added: list[Any], found_any: bool, other_contrasts: list[Any]) -> str:
    if not found_any:
        text = _("No other loaded DICOM series is known to have this study and contrast. Choose any by hand.")
    elif not added:
        text = _("Every series of this study and contrast is chosen already.")
    else:
        text = _("Added {names}. Check that they look alike before you merge.").format(names=names(added))
    offer = _("Other contrasts, which Rest of the exam can add as guides: {names}.")
    return " ".join([text, *[offer.format(names=names(other_contrasts))] * bool(other_contrasts)])


def found_guides(added: list[Any], found_any: bool) -> str:
    if not found_any:
        return _("No loaded DICOM series is known to be another MRI contrast of this study. Choose any by hand.")
    return _("Added {names}.").format(names=names(added)) if added else _("Every other contrast is chosen already.")


def warnings(report: dict[str, Any]) -> list[str]:
    """What must not be missed of a result. `report` is that of a `results.Record`."""
    text = _("{name} is mostly left out: the result holds {kept:.0%} of its own detail.")
    left_out = [text.format(**report["scans"][number]) for number in report.get("left_out", ())]
    return left_out + report.get("warnings", [])  # older results have neither key


def result(report: dict[str, Any]) -> str:
    """`report` is that of a `results.Record`."""
    scans = report["scans"]
    if report["method"] == "labels":
        text = _("The input is a label map, so its labels were interpolated by shape, and each kept its volume.")
        return "\n".join([text, *warnings(report)])
    made = _("Made by {method}, with the weights {weights},") if report["weights"] else _("Made by {method}")
    where = _("on the CPU.") if report["device"] == "cpu" else _("on the graphics card.")
    lines = [made.format(method=method(report["method"], len(scans) or 1), weights=report["weights"]) + " " + where]
    if own := report.get("as_guide"):
        text = _(
            "It is {name}, rotated {rotation_degrees:.1f} degrees and moved {translation_mm:.1f} mm onto the input."
        )
        lines.append(text.format(**own))
    elif len(scans) == 1:
        text = _("Scanned again, it would differ from the input by {residual:.2%} of the intensity range, on average.")
        lines += [scans[0]["profile"], text.format(**scans[0])]
    else:
        lines.append(_("Scanned again, it would differ from each series by this share of its range, on average:"))
        text = _(
            "{name}: {residual:.2%}. It was rotated {rotation_degrees:.1f} degrees and moved {translation_mm:.1f} mm."
        )
        profiles = [scan["profile"] for scan in scans]
        is_shared = len(set(profiles)) == 1
        for scan in scans:
            kept = (
                "" if scan.get("kept") is None else _("The result holds {kept:.0%} of its own detail.").format(**scan)
            )
            sentences = "\N{BULLET}", text.format(**scan), kept, "" if is_shared else scan["profile"]
            lines.append(" ".join(filter(None, sentences)))
        lines += profiles[:is_shared]
    for guide in report.get("guides") or filter(None, [report.get("guide")]):  # older results had one, or no such key
        text = _(
            "The guide {name} was rotated {rotation_degrees:.1f} degrees and moved {translation_mm:.1f} mm. "
            "It explains {explained:.0%} of the scan's detail."
        )
        lines.append(text.format(**guide))
    return "\n".join(filter(None, [*lines, *map(_in_panel_terms, report["notes"]), *warnings(report)]))


def overlay(is_uncertainty: bool, low: float, high: float) -> str:
    if is_uncertainty:
        text = _(
            "The overlay marks where the result is a guess: expected errors from {low:.3g} (red) to {high:.3g} "
            "(yellow), in the input's units. It cannot mark what no slice recorded."
        )
    else:
        text = _("The overlay marks differences from {low:.3g} (red) to {high:.3g} (yellow), in the input's units.")
    return text.format(low=low, high=high)


def verdict(checked: dict[str, Any]) -> str:
    """`checked` has the fields of `selfcheck.Verdict`."""
    gains = list(checked["gains_db"].values())
    if not gains:
        return _("This scan is too smooth to tell: making it coarser loses almost nothing that could be restored.")
    mean = sum(gains) / len(gains)
    text = _("A block of this scan was made coarser and restored by {method}: {gain:+.1f} dB against interpolation")
    text = text.format(method=method(checked["method"]), gain=mean)
    if len(gains) > 1:
        text += _(" ({low:+.1f} to {high:+.1f} dB, depending on the slice profile)").format(
            low=min(gains), high=max(gains)
        )
    if mean < _WORTHWHILE_DB:
        return text + ". " + _("That is no real gain; try another method, or plain interpolation.")
    if set(checked["losses"]) - {"full range"}:
        return text + ". " + _("But quiet tissue or a CT window can look worse; compare in a narrow window.")
    if min(gains) < 0:
        return text + ". " + _("It helps only with some profiles; choose yours under Advanced if you know it.")
    return text + ". " + _("The method suits this data.")
