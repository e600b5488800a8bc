"""Writes reference.md from the commands' own help: `python docs/reference.py`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer

from xct import registry
from xct.cli import app

PAGE = Path(__file__).with_suffix(".md")
METHODS = [found.name for found in registry.methods() if found.spec and found.spec.run.startswith("xct_")]
LEARNED = [name for name in METHODS if registry.find(name)[1].training]


def command_for(*words: str) -> Any:
    """A verb builds its options when it is used, from the words that follow it."""
    command, rest = typer.main.get_command(app), list(words)
    while rest and hasattr(command, "commands"):
        command = command.commands[rest.pop(0)]
    return command.make_context(words[0], rest, resilient_parsing=True).command


def rows(command: Any) -> Iterator[tuple[str, str]]:
    """Each parameter's panel in the help, and its row."""
    for parameter in command.params:
        is_option = parameter.opts[0].startswith("-")
        names = ", ".join([*parameter.opts, *parameter.secondary_opts]) if is_option else parameter.name.upper()
        kind = parameter.type_descriptor.annotation
        choices = " " + "|".join(map(str, get_args(kind))) if get_origin(kind) is Literal else ""
        label = names if is_option or not parameter.metavar else parameter.metavar
        row = f"`{label}{choices}`".replace("|", r"\|"), (parameter.help or "").replace("|", r"\|")
        yield parameter.rich_help_panel or "", f"| {' | '.join(row)} |"


def table(title: str, lines: list[str], summary: str = "") -> str:
    return "\n".join(
        [f"## {title}\n", *[f"{summary}\n"] * bool(summary), "| Option | Meaning |\n| --- | --- |", *lines]
    )


def page() -> str:
    verbs = [[verb] for verb in typer.main.get_command(app).commands if verb != "hub"]
    verbs += [["hub", verb] for verb in command_for("hub").commands]
    variants = [["recon", name] for name in METHODS] + [["train", name] for name in LEARNED]
    sections, panels = [], {}
    for words in sorted(verbs + variants, key=lambda words: [verb[0] for verb in verbs].index(words[0])):
        command, own, borrowed = command_for(*words), [], {}
        inherited = [row for panel, row in rows(command_for(words[0])) if not panel] if words in variants else []
        for panel, row in rows(command):
            if panel in ("Reading a scan", "Axis and region"):
                borrowed[panel] = panels.setdefault(panel, {})[row] = None
            elif row not in inherited and (words in variants or not panel.startswith("Options of")):
                own.append(row)
        links = " and ".join(f"[{panel.lower()}](#{panel.lower().replace(' ', '-')})" for panel in borrowed)
        also = f" It also takes the options for {links}." if links and words not in variants else ""
        sections.append(table(f"xct {' '.join(words)}", own, " ".join(command.help.split()) + also))
    sections += [table(panel, list(lines)) for panel, lines in panels.items()]
    intro = "# Command reference\n\nGenerated from `--help` by `python docs/reference.py`. "
    intro += "`xct methods METHOD` lists the settings of `--set`."
    return "\n\n".join([intro, *sections]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
