"""`xct info`."""

from typing import Annotated

from typer import Argument

from xct.cli import options


def command(
    path: Annotated[str | None, Argument(help="A scan, a volume or a run folder.")] = None,
    as_json: options.Json = False,
) -> None:
    """Show what xct makes of a file or, with none, of this machine."""
    from xct.api.info import info
    from xct.cli.display import show_facts

    show_facts(info(path), as_json)
