"""Finds methods through the `xct.methods` entry points."""

from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from pydantic import BaseModel

from xct import recipe as recipes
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


def _load(entry: EntryPoint) -> Installed:
    try:
        spec = entry.load()
        if not isinstance(spec, MethodSpec):
            raise TypeError(f"{entry.value} is not a MethodSpec")
        if not (isinstance(spec.settings, type) and issubclass(spec.settings, BaseModel)):
            raise TypeError(f"the settings of {entry.value} are not a subclass of xct.method.Settings")
        return Installed(entry.name, spec)
    except (Exception, SystemExit) as error:
        return Installed(entry.name, None, f"{type(error).__name__}: {error}")


def _package(entry: EntryPoint) -> str:
    return entry.dist.name if entry.dist else entry.module


@cache
def methods() -> tuple[Installed, ...]:
    """Every installed method. A broken plugin disables only itself, and none can take a name from a built-in one."""
    found, owners = [], dict[str, str]()
    for entry in sorted(entry_points(group="xct.methods"), key=lambda entry: (_package(entry) != "xct", entry.value)):
        method = _load(entry)
        if taken := next((name for name in method.names if name in owners), None):
            method = Installed(f"{_package(entry)}:{entry.name}", None, f"{owners[taken]} already has the name {taken}")
        owners |= dict.fromkeys(method.names, _package(entry))
        found.append(method)
    return tuple(sorted(found, key=lambda method: method.name))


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


def find_recipe(recipe: str | Path | None, method: str | None) -> recipes.Recipe:
    """A named recipe, a TOML file or a run folder's recipe, checked to be for `method` if that is given."""
    if recipe is None:
        return recipes.Recipe()
    specs = [find(method)[1]] if method else [found.spec for found in methods() if found.spec]
    named = {name: path for spec in specs for name, path in recipes.named_recipes(spec).items()}
    if sum(str(recipe) in recipes.named_recipes(spec) for spec in specs) > 1:
        raise XctError(f"Several methods have a recipe {str(recipe)!r}. Name the method too: `xct recon METHOD`.")
    path = named.get(str(recipe), Path(recipe))
    if not path.exists():
        raise XctError(f"There is no recipe {str(recipe)!r}. Give {' or '.join([*named, 'the path of a TOML file'])}.")
    found = recipes.read(path / "recipe.toml" if path.is_dir() else path)
    if method and found.method and find(found.method)[0] != find(method)[0]:
        raise XctError(f"{recipe} is a recipe for {found.method}, not {method}. Run `xct recon {found.method}`.")
    return found
