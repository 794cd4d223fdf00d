"""A Sphinx extension that appends the commands' own help to reference/commands.md."""

import html
import re
from collections import Counter, defaultdict
from typing import NamedTuple

import typer
from sphinx.application import Sphinx
from typer.core import TyperCommand

from daskclust import cli

PAGE = "docs/reference/commands"

# This matches a flag within a sentence.
FLAG = re.compile(r"(?<![\w-])(--[a-z][a-z-]*|-[a-z]\b)")


class Flag(NamedTuple):
    """A flag or an argument, as the help shows it."""

    panel: str
    usage: str
    help: str


def setup(app: Sphinx) -> None:
    app.connect("source-read", _append_help)


def _append_help(_: Sphinx, page: str, source: list[str]) -> None:
    if page == PAGE:
        source[0] = "\n\n".join([source[0], *_sections()])


def _sections() -> list[str]:
    """A section for each command, and one for the flags that several of them take."""
    commands = typer.main.get_command(cli.app).commands
    flags = {name: _flags_of(command) for name, command in commands.items()}
    n_commands = Counter(flag for name in commands for flag in flags[name])
    shared = [flag for flag, count in n_commands.items() if count > 1 and flag.panel != "Arguments"]

    sections = [_command_section(commands[name], flags[name], shared) for name in commands]
    sections.append("## Shared flags")
    for panel, members in _by_panel(shared).items():
        sections += [f"### {panel}", _table(members)]
    return sections


def _flags_of(command: TyperCommand) -> list[Flag]:
    context = typer.Context(command)
    flags = []
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            flags.append(Flag("Arguments", parameter.metavar, parameter.help))
            continue
        usage = parameter.get_help_record(context)[0]
        help = f"{parameter.help} Required." if parameter.required else parameter.help
        flags.append(Flag(parameter.rich_help_panel, usage, help))
    return flags


def _command_section(command: TyperCommand, flags: list[Flag], shared: list[Flag]) -> str:
    examples = "\n".join(f"daskclust {example}" for example in cli.COMMANDS[command.name].EXAMPLES)
    parts = [f"## {command.name}", _as_markdown(command.help), f"```sh\n{examples}\n```"]
    parts.append(_table([flag for flag in flags if flag not in shared]))
    parts.append("It also takes these shared flags:")
    for panel, members in _by_panel([flag for flag in flags if flag in shared]).items():
        names = ", ".join(f"`{FLAG.findall(flag.usage)[0]}`" for flag in members)
        parts.append(f"- [{panel}](#{panel.lower()}): {names}")
    return "\n\n".join(parts)


def _by_panel(flags: list[Flag]) -> dict[str, list[Flag]]:
    panels = defaultdict(list)
    for flag in flags:
        panels[flag.panel].append(flag)
    return panels


def _table(flags: list[Flag]) -> str:
    rows = [f"| `{_in_cell(flag.usage)}` | {_as_markdown(flag.help)} |" for flag in flags]
    return "\n".join(["| Argument or flag | Meaning |", "|---|---|", *rows])


def _in_cell(text: str) -> str:
    return text.replace("|", r"\|")


def _as_markdown(help: str) -> str:
    return FLAG.sub(r"`\1`", html.escape(help, quote=False))
