"""Finds the methods that learn, their recipes and their settings. Importing this loads no torch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from xct import recipe as recipes
from xct import registry
from xct.errors import XctError
from xct.method import MethodSpec, Settings
from xct.settings.training import TrainingSpec


def names() -> list[str]:
    return [found.name for found in registry.methods() if found.spec and found.spec.training]


def find(method: str) -> tuple[str, TrainingSpec]:
    name, spec = registry.find(method)
    if spec.training is None:
        raise XctError(f"{name} needs no training: run `xct recon {name}`. Methods that train: {', '.join(names())}.")
    return name, spec.training


def named_recipes(spec: TrainingSpec) -> dict[str, Path]:
    return recipes.named_recipes(cast(MethodSpec, spec))


def resolve(model: type[recipes.S], *layers: Mapping[str, Any]) -> recipes.S:
    """As `recipe.validate`, but tables merge key by key, and "stage.key" names a key in one."""
    tables = {
        name: kind
        for name, field in model.model_fields.items()
        if isinstance(kind := field.annotation, type) and issubclass(kind, Settings)
    }
    values: dict[str, Any] = {}
    inner: dict[str, list[Mapping[str, Any]]] = {name: [] for name in tables}
    for name in tables:
        if isinstance(default := model.model_fields[name].get_default(call_default_factory=True), Settings):
            inner[name].append(default.model_dump(exclude_unset=True))
    for key, value in (item for layer in layers for item in layer.items() if item[1] is not None):
        table, dot, rest = key.partition(".")
        if table not in tables:
            values[key] = value
        elif dot or isinstance(value, Mapping):
            inner[table].append({rest: value} if dot else value)
        else:
            raise XctError(f"{key} is a table of settings. Name one in it, as in --set {key}.steps=500.")
    return recipes.validate(model, values, {name: resolve(kind, *inner[name]) for name, kind in tables.items()})
