"""One self-contained page on a fitted model."""

from daskclust.report.page import write_report

__all__ = ["write_report"]
