"""A command that takes the options for reading a scan."""

from collections.abc import Callable
from typing import Any

from typer.core import TyperCommand

from xct.cli.flags import with_flags


class ScanCommand(TyperCommand):
    """`job` is a function that ends in `**flags`."""

    job: Callable[..., None]

    def make_context(self, info_name: str | None, args: list[str], parent: Any = None, **extra: Any) -> Any:
        from xct.settings.alignment import AlignSettings
        from xct.settings.reading import ReadSettings

        panels = {"Reading a scan": ReadSettings, "Axis and region": AlignSettings}
        return with_flags(self.job, panels, self.help).make_context(info_name, args, parent, **extra)
