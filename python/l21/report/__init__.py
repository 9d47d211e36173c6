"""Figures and the HTML report."""

from l21.report import plots

__all__ = ["plots"]
