"""Write api.md from the docstrings. Run `python docs/make_api.py` after changing one."""

from __future__ import annotations

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msvd
from msvd.accessor import MsvdAccessor
from msvd_pipeline.export import export
from msvd_pipeline.report import write_report

PAGE = Path(__file__).with_name("api.md")
_INTRODUCTION = """\
# Python API

Made from the docstrings by `python docs/make_api.py`; `help()` shows the same text. The examples
run in the tests, with `msvd`, `numpy as np` and the name that they describe imported.
"""
_SECTION = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
_LISTS = ("Parameters", "Other Parameters", "Attributes", "Returns", "Raises", "See Also")


def chapters() -> dict[str, dict[str, Any]]:
    """All that users call, by the names that they call it by."""
    synthetic = _members("msvd.synthetic", msvd.synthetic)
    first = [f"msvd.synthetic.{name}" for name in ("sample", "lazy_points", "Sample")]
    functions = ("spectra", "run", "read", "open_result")
    return {
        "Computing and reading": {f"msvd.{name}": getattr(msvd, name) for name in functions},
        "Classifying": {"msvd.train": msvd.train, "msvd.Model": msvd.Model},
        "The estimator": {"msvd.MultiscaleSVD": msvd.MultiscaleSVD},
        "Methods of a result": _members("ds.msvd", MsvdAccessor),
        "Exports and reports": {
            "msvd_pipeline.export.export": export,
            "msvd_pipeline.report.write_report": write_report,
        },
        "Synthetic clouds": {name: synthetic.pop(name) for name in first},
        "Synthetic shapes": synthetic,
        "Errors": {"msvd.InputError": msvd.InputError, "msvd.MsvdWarning": msvd.MsvdWarning},
    }


def with_members(entries: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """The entries, each class followed by its own methods and properties."""
    for name, item in entries.items():
        yield name, item
        if inspect.isclass(item):
            yield from _members(item.__name__, item).items()


def page() -> str:
    parts = [_INTRODUCTION]
    for title, entries in chapters().items():
        parts += [f"## {title}\n", *(_entry(*each) for each in with_members(entries))]
    return "\n".join(parts)


def _members(prefix: str, owner: Any) -> dict[str, Any]:
    """What a module or class defines in public, and does not import or inherit."""
    home = owner.__name__ if inspect.ismodule(owner) else owner.__module__
    return {
        f"{prefix}.{name}": item
        for name, item in vars(owner).items()
        if not name.startswith("_")
        and (
            isinstance(item, property)
            or (callable(item) and item.__module__ == home and item.__name__ == name)
        )
        and item.__doc__
    }


def _entry(name: str, item: Any) -> str:
    summary, *sections = _SECTION.split(inspect.getdoc(item) or "")
    call = _call(name, item)
    if not sections and "\n" not in summary + call:
        return f"- `{call}`: {summary}\n"
    parts = [f"### {name}", f"```text\n{call}\n```", summary.strip()]
    for title, text in zip(sections[::2], sections[1::2], strict=True):
        render = _items if title in _LISTS else _examples
        parts += [f"**{title}**", render(text.strip())]
    return "\n\n".join(parts) + "\n"


def _call(name: str, item: Any) -> str:
    """The signature without annotations, which the text gives in words."""
    if not callable(item) or (inspect.isclass(item) and issubclass(item, Exception)):
        return name
    bare = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(item).parameters.values()
        if parameter.name != "self"
    ]
    call = re.sub(r"<[\w -]*function (\w+)[^>]*>", r"\1", f"{name}{inspect.Signature(bare)}")
    return textwrap.fill(call, 100, subsequent_indent="    ", break_on_hyphens=False)


def _items(text: str) -> str:
    """Names with indented descriptions, as a list."""
    lines = []
    for item in re.split(r"\n+(?=\S)", text):
        head, _, description = item.partition("\n")
        names, _, kind = head.partition(" : ")
        label = ", ".join(f"`{name}`" for name in names.split(", ")) + (kind and f" ({kind})")
        line = f"- {label}: {' '.join(description.split())}" if description else f"- {head}"
        lines.append(textwrap.fill(line, 100, subsequent_indent="  ", break_on_hyphens=False))
    return "\n".join(lines)


def _examples(text: str) -> str:
    return re.sub(r"^>>> .*(\n.+)*", "```pycon\n\\g<0>\n```", text, flags=re.MULTILINE)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
