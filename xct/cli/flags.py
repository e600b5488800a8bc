"""Commands whose options come from settings models."""

from collections.abc import Callable, Iterable, Mapping
from inspect import Parameter, Signature, signature
from itertools import pairwise
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from xct.errors import XctError

# Arguments of the verbs in `xct.api`, which --set must not reach.
_NOT_SETTINGS = ("method", "source", "output", "overwrite", "recipe", "progress", "device", "together")


class LazyCommand(TyperCommand):
    """A placeholder that builds the real command when its verb is used, so that `xct --help` imports no settings."""

    def build(self, args: list[str]) -> Any:
        """The command that is to parse `args`, the words after the verb."""
        raise NotImplementedError

    def make_context(self, info_name: str | None, args: list[str], parent: Any = None, **extra: Any) -> Any:
        return self.build(args).make_context(info_name, args, parent, **extra)


def named_method(args: list[str]) -> str | None:
    """The first method's name in a command line that is not parsed yet. An output folder may have such a name too."""
    from xct import registry

    for previous, word in pairwise(["", *args]):
        if previous not in ("-o", "--output") and word in registry.names():
            return word
    return None


def scan_panels() -> dict[str, Any]:
    """The settings models of every verb that reads a scan, as `with_flags` takes them."""
    from xct.settings.alignment import AlignSettings
    from xct.settings.calibration import CalibrationSettings
    from xct.settings.corrections import CorrectionSettings
    from xct.settings.reading import ReadSettings

    return {
        "Reading a scan": ReadSettings,
        "Corrections": CorrectionSettings,
        "Self-calibration": CalibrationSettings,
        "Centre of rotation and region of interest": AlignSettings,
    }


def describe_setting(field: Any) -> str:
    """The help text of a field of a settings model."""
    default = "" if field.default is None else f" Default: {field.default}."
    return f"{field.description or ''}{default}"


def with_flags(function: Callable[..., None], panels: Mapping[str, Any], summary: str | None) -> Any:
    """Make a command of a function that ends in `**flags`, with an option for each `flag` of some settings models.

    Args:
        panels: The models, by the title of their panel in the help. Of two flags with one name, the first is kept.
    """
    parameters = dict(signature(function).parameters)
    del parameters["flags"]
    for title, model in panels.items():
        for name, field in model.model_fields.items():
            is_flag = field.json_schema_extra == {"flag": True}
            if is_flag and name not in parameters:
                parameters[name] = _flag_parameter(name, field, title)

    def callback(**arguments: Any) -> None:
        function(**arguments)

    # Typer finds a command's options by inspecting its function.
    callback.__signature__ = Signature(list(parameters.values()))  # type: ignore[attr-defined]
    callback.__annotations__ = {name: parameter.annotation for name, parameter in parameters.items()}
    app = typer.Typer(add_completion=False)
    app.command("xct", help=summary)(callback)
    return typer.main.get_command(app)


def _flag_parameter(name: str, field: Any, panel: str) -> Parameter:
    """Its default is None, so that a flag which is not given leaves the recipe's value alone."""
    option = typer.Option(help=describe_setting(field), rich_help_panel=panel)
    annotation = Annotated[field.annotation | None, option]  # type: ignore[name-defined,valid-type]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def parse_settings(assignments: Iterable[str] | None, flags: Mapping[str, Any]) -> dict[str, Any]:
    """Settings from `--set KEY=VALUE` options and from flags, which win. A flag that was not given is None."""
    settings: dict[str, Any] = {}
    for text in assignments or ():
        key, equals, value = text.partition("=")
        key = key.strip().replace("-", "_")
        if not equals or key in _NOT_SETTINGS:
            raise XctError(f"--set {text} does not name a setting and a value. Write it as --set steps=500.")
        settings[key] = value.strip()
    return settings | {key: value for key, value in flags.items() if value is not None}
