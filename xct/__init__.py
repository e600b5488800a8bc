"""Turn a few X-ray images into a 3D volume.

Names load when first used, so that the command line starts without torch.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "recon": "xct.api.recon",
    "simulate": "xct.api.simulate",
    "eval": "xct.api.evaluate",
    "info": "xct.api.info",
    "recon_many": "xct.api.batch",
    "prep": "xct.api.prep",
    "export": "xct.api.export",
    "render": "xct.api.render",
    "train": "xct.api.train",
    "bench": "xct.api.bench",
    "methods": "xct.registry",
    "Geometry": "xct.geometry",
    "Grid": "xct.volume",
    "Volume": "xct.volume",
    "Scan": "xct.scan",
    "Run": "xct.run",
    "XctError": "xct.errors",
    "project": "xct.ops.projector",
    "backproject": "xct.ops.projector",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("xct")
    if name in ("hub", "testing"):
        return import_module(f"xct.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'xct' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
