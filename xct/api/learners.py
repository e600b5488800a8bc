"""Finds the methods that learn, their recipes and their settings. Importing this loads no torch."""

from pathlib import Path
from typing import cast

from xct import recipe as recipes
from xct import registry
from xct.errors import XctError
from xct.method import MethodSpec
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
