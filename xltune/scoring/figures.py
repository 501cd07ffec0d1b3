"""Numbers as a reader sees them, on the terminal and in the report."""

import math


def number(value: float | None) -> str:
    """Three decimals, except where they would be clutter or would pass a value off as exactly 0 or 1."""
    if value is None or not math.isfinite(value):
        return "–"
    if 0 < abs(value) < 1e-4 or abs(value) >= 1e9:
        return f"{value:.1e}"
    if 0 < abs(value) < 0.01:
        return f"{value:#.2g}"
    if abs(value) >= 10:
        return f"{value:,.{0 if abs(value) >= 100 else 1}f}"
    return f"{min(value, 0.9999):.4f}" if 0.9995 <= value < 1 else f"{value:.3f}"


def quantity(value: float, spread: float) -> str:
    """In the units of labels that have this standard deviation, to about a hundredth of it."""
    if not 1e-4 < spread < 1e9:
        return f"{value:.3g}"
    digits = 2 - math.floor(math.log10(spread))
    return f"{round(value, digits) + 0.0:,.{max(digits, 0)}f}"  # the sum turns -0.0 into 0.0


def percent(share: float | None) -> str:
    if share is None:
        return "–"
    if 0 < share < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"


def whole_percent(share: float) -> str:
    """Only none is 0%, and only all is 100%."""
    return percent(share) if 0 < share < 0.01 or 0.99 < share < 1 else f"{share:.0%}"


def count(value: float, noun: str = "") -> str:
    return f"{value:,.0f} {noun}{'s' if noun and value != 1 else ''}".rstrip()
