"""`report.html`: one offline page about an evaluated run."""

from xltune.report.contents import Contender, Report
from xltune.report.page import render

__all__ = ["Contender", "Report", "render"]
