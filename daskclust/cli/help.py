"""The layout of a command's help."""

from collections import defaultdict
from typing import Any

from typer.core import TyperCommand


class CommandWithPanels(TyperCommand):
    """A command whose plain help has a heading for each panel of flags.

    Typer's own panels are tables, which leave a flag's help 17 columns of an 80-column terminal.
    """

    def format_options(self, ctx: Any, formatter: Any) -> None:
        panels = defaultdict(list)
        for parameter in self.get_params(ctx):
            usual_panel = "Arguments" if parameter.param_type_name == "argument" else "Other"
            panel = getattr(parameter, "rich_help_panel", None) or usual_panel
            panels[panel].append(parameter.get_help_record(ctx))
        for panel, records in panels.items():
            with formatter.section(panel):
                formatter.write_dl(records, col_max=24)
