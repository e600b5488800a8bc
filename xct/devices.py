"""Chooses where the work runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch

from xct.errors import XctError

CPU = torch.device("cpu")
_current = ContextVar("device", default=CPU)


def choose(name: str = "auto") -> torch.device:
    """The device for "auto", "cpu", "cuda" or "cuda:N". "auto" is the current CUDA device if torch has one."""
    kind, _, index = name.partition(":")
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return CPU
    if name not in ("auto", "cuda") and not (kind == "cuda" and index.isdecimal()):
        raise XctError(f"There is no device {name!r}. Choose auto, cpu, cuda or cuda:N.")
    if not torch.cuda.is_available():
        cause = "sees no NVIDIA GPU or driver" if torch.version.cuda else "was built without CUDA"
        raise XctError(f"Device {name} cannot be used: this torch {cause}. Mend that, or pass --device cpu.")
    if index and int(index) >= (count := torch.cuda.device_count()):
        raise XctError(f"There is no device {name}. Choose one from cuda:0 to cuda:{count - 1}.")
    return torch.device("cuda", int(index) if index else torch.cuda.current_device())


def current() -> torch.device:
    """Where solvers keep their arrays: the run's device inside a method, and otherwise the CPU."""
    return _current.get()


@contextmanager
def using(device: torch.device) -> Iterator[None]:
    token = _current.set(device)
    try:
        yield
    finally:
        _current.reset(token)
