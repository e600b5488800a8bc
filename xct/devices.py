"""Chooses where the work runs."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar

import numpy as np
import torch
from torch import Tensor

from xct.errors import XctError

CPU = torch.device("cpu")
_current = ContextVar("device", default=CPU)


def why_no_cuda() -> str:
    return "sees no NVIDIA GPU or driver" if torch.version.cuda else "was built without CUDA"


def choose(name: str = "auto") -> torch.device:
    """The device for "auto", "cpu", "cuda" or "cuda:N". "auto" is the current CUDA device if torch has one."""
    kind, _, index = name.partition(":")
    usable = name != "cpu" and torch.version.cuda is not None and torch.cuda.is_available()  # ROCm says "cuda" too
    if name in ("cpu", "auto") and not usable:
        return CPU
    if name not in ("auto", "cuda") and not (kind == "cuda" and index.isdecimal()):
        raise XctError(f"There is no device {name!r}. Choose auto, cpu, cuda or cuda:N.")
    if not usable:
        raise XctError(f"Device {name} cannot be used: this torch {why_no_cuda()}. Mend that, or pass --device cpu.")
    if index and int(index) >= (count := torch.cuda.device_count()):
        raise XctError(f"There is no device {name}. Choose one from cuda:0 to cuda:{count - 1}.")
    return torch.device("cuda", int(index) if index else torch.cuda.current_device())


def require(device: torch.device, needed: float, job: str) -> None:
    """Raise unless `needed` bytes are free on a GPU, counting what torch has set aside and is not using."""
    free = torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    if needed > free:
        raise XctError(
            f"{job} needs about {needed / 1e9:,.1f} GB and {device} has {free / 1e9:,.1f} GB free. "
            "Choose a coarser grid with --size, or --device cpu."
        )


def current() -> torch.device:
    """Where solvers keep their arrays: the run's device inside a method, and otherwise the CPU."""
    return _current.get()


def put(values: np.ndarray | Tensor) -> Tensor:
    """The values on the current device. On the CPU they are not copied."""
    return torch.as_tensor(values).to(current())


@contextmanager
def using(device: torch.device) -> Iterator[None]:
    token = _current.set(device)
    try:
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
            yield
    except torch.cuda.OutOfMemoryError:
        raise XctError(f"{device} ran out of memory. Choose a coarser grid with --size, or --device cpu.") from None
    finally:
        _current.reset(token)
