"""Finds methods through the `xct.methods` entry points."""

from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points

from xct.errors import XctError
from xct.method import MethodSpec

DEFAULT = "tv"  # when no method is named; docs/benchmarks.md has the evidence


@dataclass(frozen=True)
class Installed:
    """A method's spec, or else why it could not be loaded."""

    name: str
    spec: MethodSpec | None
    fault: str = ""

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, *self.spec.aliases) if self.spec else (self.name,)


@cache
def methods() -> tuple[Installed, ...]:
    """Every installed method. A broken plugin disables only itself."""
    found = []
    for entry in sorted(entry_points(group="xct.methods"), key=lambda entry: entry.name):
        try:
            spec = entry.load()
            if not isinstance(spec, MethodSpec):
                raise TypeError(f"{entry.value} is not a MethodSpec")
            found.append(Installed(entry.name, spec))
        except Exception as error:
            found.append(Installed(entry.name, None, f"{type(error).__name__}: {error}"))
    return tuple(found)


def names() -> list[str]:
    return [name for method in methods() for name in method.names]


def find(name: str) -> tuple[str, MethodSpec]:
    """The full name and spec of a method."""
    for method in methods():
        if name in method.names:
            if method.spec is None:
                raise XctError(f"The {name} plugin failed to load ({method.fault}). Reinstall its package.")
            return method.name, method.spec
    raise XctError(f"There is no method {name!r}. Choose one of {', '.join(names())}.")
