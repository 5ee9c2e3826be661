"""The grammar of `--columns`."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterable, Sequence


def split_items(columns: str | Sequence[str | int]) -> list[str]:
    items = columns.split(",") if isinstance(columns, str) else columns
    return [str(item).strip() for item in (items if isinstance(items, Iterable) else [items])]


def resolve_item(item: str, labels: list[str]) -> Sequence[int]:
    """The columns meant by a name, a number, `first-last`, `start:stop` or a pattern."""
    if (index := _index(item, labels)) is not None:
        return [index]
    if match := re.fullmatch(r"(\d*):(-?\d*)", item):
        start, stop = int(match[1] or 0), int(match[2] or len(labels))
        return range(len(labels))[start:stop] if stop <= len(labels) else []
    for dash in re.finditer(r"-|:|\.\.", item):
        first, last = _index(item[: dash.start()], labels), _index(item[dash.end() :], labels)
        if first is not None and last is not None:
            return range(first, last + 1)
    return [i for i, label in enumerate(labels) if fnmatch.fnmatch(label.lower(), item.lower())]


def _index(item: str, labels: list[str]) -> int | None:
    if item in labels:
        return labels.index(item)
    if item.isdecimal():
        return int(item) if int(item) < len(labels) else None
    matches = [i for i, label in enumerate(labels) if label.lower() == item.lower()]
    return matches[0] if len(matches) == 1 else None
