"""`xct info`."""

from typing import Annotated, Any

from typer import Argument

from xct.cli import options
from xct.cli.scan_command import ScanCommand


def command() -> None:
    """Show what xct makes of a file and what it lacks or, with none, what xct makes of this machine."""


class Command(ScanCommand):
    @staticmethod
    def job(
        path: Annotated[str | None, Argument(help="A scan, a volume, a run or a model.")] = None,
        as_json: options.Json = False,
        **flags: Any,
    ) -> None:
        from xct.api.info import info
        from xct.cli.display import show_facts

        show_facts(info(path, **flags), as_json)
