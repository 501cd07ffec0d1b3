"""`report.html`: one offline page about an evaluated run."""

from xltune.report.contents import Baseline, Contender, Report, Suspect
from xltune.report.page import render

__all__ = ["Baseline", "Contender", "Report", "Suspect", "render"]
