"""Writes reference.md from the commands' own help: `python docs/reference.py`."""

from collections import defaultdict
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args, get_origin

import typer

from xct import registry
from xct.cli import app

PAGE = Path(__file__).with_suffix(".md")
INTRODUCTION = """# Command reference

Generated from `--help` by `python docs/reference.py`. `xct methods METHOD` lists the settings of `--set`."""
# Of the help. Each gets a section of its own.
SHARED_PANELS = ("Reading a scan", "Corrections", "Self-calibration", "Centre of rotation and region of interest")
BUILT_IN = {
    method.name: method.spec
    for method in sorted(registry.methods(), key=lambda method: method.name != registry.DEFAULT)
    if method.spec and method.spec.run.startswith("xct_")
}


class Option(NamedTuple):
    """An option or an argument, and the panel of the help that shows it."""

    name: str
    choices: str
    meaning: str
    panel: str

    def as_list_item(self) -> str:
        label = f"{self.name} {self.choices}".strip()
        return f"- `{label}`: {self.meaning}"


def load_command(*words: str) -> Any:
    """A verb builds its options when it is used, from the words that follow it."""
    command = typer.main.get_command(app)
    rest = list(words)
    while rest and hasattr(command, "commands"):
        command = command.commands[rest.pop(0)]
    return command.make_context(words[0], rest, resilient_parsing=True).command


def describe(parameter: Any) -> Option:
    if parameter.opts[0].startswith("-"):
        name = ", ".join([*parameter.opts, *parameter.secondary_opts])
    else:
        name = parameter.metavar or parameter.name.upper()
    kind = parameter.type_descriptor.annotation
    choices = "|".join(map(str, get_args(kind))) if get_origin(kind) is Literal else ""
    return Option(name, choices, parameter.help or "", parameter.rich_help_panel or "")


def command_lines() -> list[tuple[str, ...]]:
    """Every verb, each followed by its forms for the built-in methods."""
    lines: list[tuple[str, ...]] = []
    for verb in typer.main.get_command(app).commands:
        if verb == "hub":
            lines += [(verb, action) for action in load_command(verb).commands]
            continue
        lines.append((verb,))
        if verb == "recon":
            lines += [(verb, method) for method in BUILT_IN]
        if verb == "train":
            lines += [(verb, method) for method, spec in BUILT_IN.items() if spec.training]
    return lines


def own_options(words: tuple[str, ...], options: list[Option]) -> list[Option]:
    """A method's section leaves out its verb's options, and a verb's those of its default method."""
    options = [option for option in options if option.panel not in SHARED_PANELS]
    if words[-1] in BUILT_IN:
        of_verb = [describe(parameter) for parameter in load_command(words[0]).params]
        return [option for option in options if option.panel or option not in of_verb]
    return [option for option in options if not option.panel.startswith("Options of")]


def list_options(options: list[Option], section: str, first_seen: dict[str, str]) -> str:
    """Describe each option once. `first_seen` has the section of every description so far, and gains the new ones."""
    items = []
    repeated = defaultdict(list)
    for option in options:
        home = first_seen.setdefault(option.as_list_item(), section)
        if home == section:
            items.append(option.as_list_item())
        else:
            repeated[home].append(f"`{option.name}`")
    items += [f"- As in {link(home)}: {', '.join(names)}." for home, names in repeated.items()]
    return "\n".join(items)


def link(section: str) -> str:
    return f"[{section.lower().removeprefix('xct ')}](#{section.lower().replace(' ', '-')})"


def page() -> str:
    blocks = [INTRODUCTION]
    first_seen: dict[str, str] = {}
    panels: dict[str, list[Option]] = {}
    for words in command_lines():
        command = load_command(*words)
        options = [describe(parameter) for parameter in command.params]
        shared = [panel for panel in SHARED_PANELS if any(option.panel == panel for option in options)]
        for panel in shared:
            panels.setdefault(panel, [option for option in options if option.panel == panel])

        title = " ".join(["xct", *words])
        is_method = words[-1] in BUILT_IN
        summary = " ".join(command.help.split())
        if shared and not is_method:
            summary += f" More options: {', '.join(map(link, shared))}."
        heading = "###" if is_method else "##"
        blocks += [f"{heading} {title}", summary, list_options(own_options(words, options), title, first_seen)]

    for panel, options in panels.items():
        blocks += [f"## {panel}", list_options(options, panel, first_seen)]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
