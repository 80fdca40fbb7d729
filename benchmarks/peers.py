"""The default job against other tools, on the same scans. The peers are installed for this benchmark only.

    python benchmarks/peers.py monai [--small]                 # after: pip install --no-deps monai
    python benchmarks/peers.py eclare FINE_VOLUME --program ENVIRONMENT/bin/run-eclare [--minutes 10]

ECLARE needs an environment of its own: pip install eclare radifox-utils==1.0.3. It is told the true slice profile, and
we are not. Its default time is extrapolated from a few steps. SimpleITK's B-spline resampling runs in both.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from common import GIB, large_ct, measure, thick_heads

from SuperResolutionLib import io
from SuperResolutionLib.calibration.description import describe
from SuperResolutionLib.evaluation.degradation import Degradation
from SuperResolutionLib.plan import output_grid
from SuperResolutionLib.request import Request
from SuperResolutionLib.volume.grid import whole_box

OVERLAP = 4
RATIO = 4


def onto(image, reference):
    return sitk.GetArrayFromImage(
        sitk.Resample(image, reference, sitk.Transform(), sitk.sitkBSpline, 0, sitk.sitkFloat32, True)
    )


def tile(arguments):
    """One tiler in a process of its own. Both get the same estimate, network, precision and tiles."""
    import torch

    from SuperResolutionLib.networks.loading import build_model
    from SuperResolutionLib.networks.mtvnet.engine import Savings
    from SuperResolutionLib.networks.mtvnet.one_pass.adapter import OnePassAdapter
    from SuperResolutionLib.networks.mtvnet.one_pass.network import COMPACT
    from SuperResolutionLib.runtime.progress import silent

    volume, cpu = io.read_volume(arguments.scan), torch.device("cpu")
    target, model = output_grid(volume.grid, Request()), build_model(COMPACT)
    adapter = OnePassAdapter(model, describe(volume)[0].cropped(whole_box(volume.grid.shape)), target, cpu, Savings())
    estimate, context, core = adapter.inputs, adapter.config.context, adapter.config.core
    margin = (context - core) // 2

    def ours():
        return adapter.block(whole_box(target.shape), silent)

    def predict(cubes, places):
        starts = np.array([[side.start for side in place[2:]] for place in places])
        return torch.nn.functional.pad(adapter.sharpen(cubes, starts), [margin] * 6)

    def monai():
        from monai.inferers import sliding_window_inference

        hann = torch.nn.functional.pad(torch.hann_window(core + 2, periodic=False)[1:-1], [margin] * 2)
        return sliding_window_inference(
            torch.from_numpy(np.pad(estimate[whole_box(target.shape)], margin, "symmetric"))[None, None],
            context,
            1,
            predict,
            overlap=1 - (core - OVERLAP + 0.5) / context,
            roi_weight_map=hann[:, None, None] * hann[:, None] * hann,
            with_coord=True,
        )[0, 0, margin:-margin, margin:-margin, margin:-margin]

    if arguments.tiler == "monai":
        import monai.inferers as _  # noqa: F401  (not timed)
    with torch.inference_mode():
        started = time.perf_counter()
        result = {"ours": ours, "monai": monai}[arguments.tiler]()
        np.savez(arguments.output, seconds=time.perf_counter() - started, sample=result[::7, ::7, ::7])


def compare_monai(arguments):
    with tempfile.TemporaryDirectory() as folder:
        io.write_volume(thick_heads((120, 176, 176), 5) if arguments.small else large_ct(), scan := f"{folder}/in.nrrd")
        rows = {}
        for tiler in ("ours", "monai"):
            _, _, peak = measure([sys.executable, __file__, "tile", tiler, scan, output := f"{folder}/{tiler}.npz"])
            rows[tiler] = {**np.load(output), "peak": peak}
            print(f"{tiler:9}{rows[tiler]['seconds']:7.1f} s{peak / GIB:6.2f} GiB", flush=True)
        image, started = sitk.ReadImage(scan), time.perf_counter()
        size = (*image.GetSize()[:2], 5 * image.GetDepth())
        sitk.Resample(image, size, sitk.Transform(), sitk.sitkBSpline, (0, 0, 0), (1, 1, 1), image.GetDirection())
        print(f"B-spline {time.perf_counter() - started:7.1f} s")
    ours, monai = rows.values()
    difference = np.abs(ours["sample"] - monai["sample"]).max()
    print(
        f"ours is {monai['seconds'] / ours['seconds']:.2f}x as fast in {ours['peak'] / monai['peak']:.2f} of the "
        f"memory; the results differ by at most {difference:.1e} of the range"
    )
    assert difference < 1e-2


def eclare_pace(command):
    """Its default number of patches, and patches a second over its second to fourth steps."""
    seen = {}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        for line in process.stdout:
            if bar := re.search(r"([1-9]\d*)/(\d+) \[.*loss", line):
                seen.setdefault(int(bar[1]), time.perf_counter())
                if len(seen) == 4:
                    process.kill()
                    return int(bar[2]), (max(seen) - min(seen)) / (seen[max(seen)] - seen[min(seen)])
    sys.exit("ECLARE ended before it had trained")


def compare_eclare(arguments):
    scanner = Degradation(scale=(1, 1, RATIO))
    fine = scanner.restorable_part(io.read_volume(arguments.volume))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        io.write_volume(fine, folder / "fine.nii.gz")
        io.write_volume(scanner.scan(fine), scan := folder / "scan.nii.gz")
        reference = sitk.ReadImage(folder / "fine.nii.gz")
        span = np.ptp(np.percentile(fine.voxels, [0.1, 99.9]))

        def report(tool, voxels, seconds):
            psnr = 10 * np.log10(span**2 / np.mean((voxels - fine.voxels) ** 2))
            print(f"{tool:38}{psnr:6.2f} dB{seconds:8.1f} s", flush=True)

        started = time.perf_counter()
        report("SimpleITK B-spline", onto(sitk.ReadImage(scan), reference), time.perf_counter() - started)
        spacing = ",".join(map(str, fine.grid.spacing_ijk))
        command = [sys.executable, "-m", "SuperResolutionLib.cli", "run", scan, "-o", folder / "ours.nrrd", "-q"]
        our_seconds, _, _ = measure([*command, "--spacing", spacing])
        report("superres run", onto(sitk.ReadImage(folder / "ours.nrrd"), reference), our_seconds)

        command = [arguments.program, "--in-fpath", scan, "--out-dir", folder / "eclare", "--gpu-id", "-1", "--verbose"]
        command += ["--relative-slice-thickness", str(RATIO), "--relative-slice-profile-type", "gaussian"]
        default_patches, pace = eclare_pace(command)
        patches = round(60 * arguments.minutes * pace)
        seconds, _, _ = measure(
            [*command, "--n-patches", str(patches)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        result = sitk.ReadImage(next((folder / "eclare").rglob("*.nii.gz")))
        print(f"ECLARE's output: {result.GetSize()} from {np.round(result.GetOrigin(), 2)}; the truth:", end=" ")
        print(f"{reference.GetSize()} from {np.round(reference.GetOrigin(), 2)}")
        report(f"ECLARE, {patches} patches", onto(result, reference), seconds)
    default_seconds = default_patches / pace
    print(
        f"ECLARE's default of {default_patches} patches would train for {default_seconds / 3600:.1f} h (extrapolated): "
        f"{default_seconds / our_seconds:.0f}x our whole job"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    monai, eclare, one = (commands.add_parser(name) for name in ("monai", "eclare", "tile"))
    monai.add_argument("--small", action="store_true")
    eclare.add_argument("volume")
    eclare.add_argument("--program", default="run-eclare")
    eclare.add_argument("--minutes", type=float, default=10)
    for name in ("tiler", "scan", "output"):
        one.add_argument(name)
    for command, work in ((monai, compare_monai), (eclare, compare_eclare), (one, tile)):
        command.set_defaults(work=work)
    arguments = parser.parse_args()
    arguments.work(arguments)


if __name__ == "__main__":
    main()
