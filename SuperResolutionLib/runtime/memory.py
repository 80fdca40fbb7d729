"""How much memory a job may use. Slicer bundles no psutil, so this asks the operating system."""

import ctypes
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

_PROC = Path("/proc")
_CGROUPS = Path("/sys/fs/cgroup")
_CGROUP_FILES = {  # by the controller's name, which version 2 leaves empty: limit, usage, and the prefix of totals
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def available_bytes() -> int:
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX, which starts with its own size
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return status[2]
    if sys.platform == "darwin":
        # macOS keeps little memory free and compresses the rest on demand.
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * 3 // 4
    room = [1024 * (_number(_PROC / "meminfo", "MemAvailable:") or 0), *_room_in_cgroups()]
    if address_space := _number(_PROC / "self/limits", "Max address space"):  # ulimit -v, as Grid Engine sets it
        room.append(address_space - 1024 * (_number(_PROC / "self/status", "VmSize:") or 0))
    return max(min(room), 0)


def _room_in_cgroups() -> Iterator[int]:
    """Containers, SLURM and systemd limit this process's control group, or any group above it."""
    for controllers, group in re.findall(r"^\d+:([^:]*):/(.*)", _text(_PROC / "self/cgroup") or "0::/", re.MULTILINE):
        for controller in _CGROUP_FILES.keys() & controllers.split(","):
            limit_file, usage_file, total = _CGROUP_FILES[controller]
            for folder in (_CGROUPS / controller / part for part in (Path(group), *Path(group).parents)):
                if (limit := _number(folder / limit_file)) is not None:
                    # Cached files count as used, but make way when memory is asked for.
                    cached = (_number(folder / "memory.stat", f"{total}{kind}_file") for kind in ("active", "inactive"))
                    yield limit - max((_number(folder / usage_file) or 0) - sum(filter(None, cached)), 0)


def _number(path: Path, label: str = "") -> int | None:
    """The number after the label that starts a line. None for 'max', 'unlimited', or a file that is not there."""
    found = re.search(rf"^{label}[ \t]*(\d+)", _text(path), re.MULTILINE)
    return int(found[1]) if found else None


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def describe_bytes(count: float) -> str:
    return f"{count / 2**30:,.1f} GiB" if count >= 2**30 else f"{count / 2**20:.0f} MiB"
