"""Shares trained models and reconstructions on the Hugging Face Hub.

Names load when first used, so that naming a local folder costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from xct.hub.download import locate

if TYPE_CHECKING:
    from xct.hub.listing import list as list
    from xct.hub.restore import pull as pull
    from xct.hub.upload import push as push

_HOMES = {"push": "xct.hub.upload", "pull": "xct.hub.restore", "list": "xct.hub.listing"}
__all__ = ["list", "locate", "pull", "push"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'xct.hub' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
