"""Chooses where the work runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch
from torch import Tensor

from xct.errors import XctError

CPU = torch.device("cpu")
_current = ContextVar("device", default=CPU)


def choose(name: str = "auto") -> torch.device:
    """The device for "auto", "cpu", "cuda" or "cuda:N". "auto" is the current CUDA device if torch has one."""
    kind, _, index = name.partition(":")
    usable = name != "cpu" and torch.version.cuda is not None and torch.cuda.is_available()  # ROCm says "cuda" too
    if name in ("cpu", "auto") and not usable:
        return CPU
    if name not in ("auto", "cuda") and not (kind == "cuda" and index.isdecimal()):
        raise XctError(f"There is no device {name!r}. Choose auto, cpu, cuda or cuda:N.")
    if not usable:
        cause = "sees no NVIDIA GPU or driver" if torch.version.cuda else "was built without CUDA"
        raise XctError(f"Device {name} cannot be used: this torch {cause}. Mend that, or pass --device cpu.")
    if index and int(index) >= (count := torch.cuda.device_count()):
        raise XctError(f"There is no device {name}. Choose one from cuda:0 to cuda:{count - 1}.")
    return torch.device("cuda", int(index) if index else torch.cuda.current_device())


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
        yield
    except torch.cuda.OutOfMemoryError:
        raise XctError(f"{device} ran out of memory. Choose a coarser grid with --size, or --device cpu.") from None
    finally:
        _current.reset(token)
