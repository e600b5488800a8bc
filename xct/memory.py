"""Refuses a job that cannot fit in memory, before it starts."""

from pathlib import Path

import psutil

from xct.errors import XctError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def available() -> int:
    """Bytes that this process can still take, within the machine, its container and `ulimit -v`."""
    process = psutil.Process()
    used = process.memory_info()
    room = [psutil.virtual_memory().available]
    if _CONTAINER_LIMIT.exists() and (limit := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        room.append(int(limit) - used.rss)
    if psutil.LINUX and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        room.append(cap - used.vms)
    return min(room)


def require(needed: float, job: str, remedy: str) -> None:
    """Raise unless `needed` bytes are free."""
    if needed > (free := available()):
        raise XctError(f"{job} needs about {needed / 1e9:,.1f} GB of memory and {free / 1e9:,.1f} GB is free. {remedy}")
