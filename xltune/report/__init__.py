"""`report.html`: one offline page about an evaluated run."""

from xltune.report.contents import Report, Suspect
from xltune.report.page import render, render_unmeasured

__all__ = ["Report", "Suspect", "render", "render_unmeasured"]
