"""The default job against ECLARE and SimpleITK's B-spline, on the same scan.

    python benchmarks/peers.py FINE_VOLUME --program ENVIRONMENT/bin/run-eclare [--minutes 10]

ECLARE needs an environment of its own: pip install eclare radifox-utils==1.0.3. It is told the true slice profile, and
we are not. Its default time is extrapolated from a few steps.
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
from common import measure

from SuperResolutionLib import io
from SuperResolutionLib.evaluation.degradation import Degradation

RATIO = 4


def onto(image, reference):
    return sitk.GetArrayFromImage(
        sitk.Resample(image, reference, sitk.Transform(), sitk.sitkBSpline, 0, sitk.sitkFloat32, True)
    )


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
    parser.add_argument("volume")
    parser.add_argument("--program", default="run-eclare")
    parser.add_argument("--minutes", type=float, default=10)
    compare_eclare(parser.parse_args())


if __name__ == "__main__":
    main()
