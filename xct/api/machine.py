"""What this machine offers."""

import platform
from importlib.metadata import version
from typing import Any

import torch

from xct import devices, memory, registry
from xct.errors import XctError
from xct.ops import kernels
from xct.ops.cuda import compiler, driver


def machine(device: torch.device = devices.CPU) -> dict[str, Any]:
    """What a run records of where it ran."""
    return {
        "versions": {
            "python": platform.python_version(),
            **{name: version(name) for name in ("xct", "torch", "numpy")},
        },
        "device": str(device),
        **({"gpu": torch.cuda.get_device_name(device)} if device.type == "cuda" else {}),
        "instruction_set": kernels.instruction_set(),
        "threads": torch.get_num_threads(),
    }


def _cuda_state(device: torch.device) -> str:
    if device.type != "cuda":
        return f"not used: this torch {devices.why_no_cuda()}"
    try:
        kernels.load().on(device)
    except XctError as error:
        return str(error)
    return f"compiled for {driver.architecture(device)}, agree with the CPU, cached in {compiler.cache_folder()}"


def describe() -> dict[str, Any]:
    """What `xct info` shows when it is given no file: what will run where."""
    device = devices.choose()
    facts = {**machine(device), "free_memory_gb": memory.available() / 1e9, "cuda_kernels": _cuda_state(device)}
    if device.type == "cuda":
        facts["free_gpu_memory_gb"] = torch.cuda.mem_get_info(device)[0] / 1e9
    runs_on = {found.name: str(device) if found.spec.cuda else "cpu" for found in registry.methods() if found.spec}
    return facts | {"runs_on": runs_on}
