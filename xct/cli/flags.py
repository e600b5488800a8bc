"""Commands whose options come from settings models."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any

import typer

from xct.cli.options import describe
from xct.errors import XctError


def with_flags(function: Callable[..., None], panels: Mapping[str, Any], summary: str | None = None) -> Any:
    """A function that ends in `**flags` as a command, with an option for each `flag` of some settings models.

    Args:
        panels: The models, by the title of their panel in the help. Of two flags with one name, the first is kept.
    """
    parameters = dict(list(inspect.signature(function).parameters.items())[:-1])
    for title, model in panels.items():
        for name, field in model.model_fields.items():
            if field.json_schema_extra == {"flag": True} and name not in parameters:
                option = typer.Option(help=describe(field), rich_help_panel=title)
                kind = Annotated[field.annotation | None, option]  # type: ignore[name-defined,valid-type]
                parameters[name] = inspect.Parameter(
                    name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind
                )

    def extended(**given: Any) -> None:
        function(**given)

    extended.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
    extended.__annotations__ = {name: parameter.annotation for name, parameter in parameters.items()}
    app = typer.Typer(add_completion=False)
    app.command("xct", help=summary or function.__doc__)(extended)
    return typer.main.get_command(app)


def assigned(assignments: Iterable[str] | None, flags: Mapping[str, Any]) -> dict[str, Any]:
    """Settings from `--set KEY=VALUE` options and from flags, which win. A flag that was not given is None."""
    settings: dict[str, Any] = {}
    for text in assignments or ():
        key, equals, value = text.partition("=")
        key = key.strip().replace("-", "_")
        if not equals or key in ("method", "source", "output", "overwrite", "recipe", "progress", "device", "together"):
            raise XctError(f"--set {text} does not name a setting and a value. Write it as --set steps=500.")
        settings[key] = value.strip()
    return settings | {key: value for key, value in flags.items() if value is not None}
