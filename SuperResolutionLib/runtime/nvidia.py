"""What NVIDIA's driver says of its cards. It needs no torch, so the panel can ask before that is installed."""

from __future__ import annotations

import shutil
import subprocess


def query_cards(*fields: str) -> str:
    """A line of comma-separated `fields` for each card; nothing if there is no driver, or it cannot answer."""
    if (program := shutil.which("nvidia-smi")) is None:
        return ""
    command = [program, f"--query-gpu={','.join(fields)}", "--format=csv,noheader"]
    no_window = getattr(subprocess, "CREATE_NO_WINDOW", 0)
    try:
        done = subprocess.run(command, capture_output=True, timeout=10, check=True, creationflags=no_window)
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.decode(errors="replace")
