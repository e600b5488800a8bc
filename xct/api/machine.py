"""What this machine offers."""

import platform
from importlib.metadata import version
from typing import Any

import torch

from xct import devices, memory
from xct.ops import kernels


def machine(device: torch.device = devices.CPU) -> dict[str, Any]:
    """What a run records of where it ran."""
    return {
        "versions": {
            "python": platform.python_version(),
            **{name: version(name) for name in ("xct", "torch", "numpy")},
        },
        "device": str(device),
        "instruction_set": kernels.instruction_set(),
        "threads": torch.get_num_threads(),
    }


def describe() -> dict[str, Any]:
    """What `xct info` shows when it is given no file."""
    return {**machine(devices.choose()), "free_memory_gb": memory.available() / 1e9}
