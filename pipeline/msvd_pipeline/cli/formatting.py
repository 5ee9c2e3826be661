"""Numbers and tables as the command prints them."""

import math
from collections.abc import Iterable, Sequence


def number(value: float | None, digits: int = 3) -> str:
    if value is None or math.isnan(value):
        return "unknown"
    return f"{value:,.0f}" if value >= 10 ** (digits - 1) else f"{value:.{digits}g}"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    lines = [headings, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return ["  " + "  ".join(map(str.rjust, line, widths, strict=True)) for line in lines]
