"""Filling in the page."""

import html
import os
from dataclasses import dataclass
from pathlib import Path

import jinja2
import xarray as xr
from plotly.offline import get_plotlyjs

from msvd.explorer.payload import describe
from msvd.method import positive_integer


@dataclass(frozen=True, repr=False)
class Page:
    """A web page. A notebook shows it in a frame of its own."""

    html: str

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page to a file."""
        Path(path).write_text(self.html, encoding="utf-8", errors="replace")

    def __repr__(self) -> str:
        return f"<interactive page of {len(self.html) / 1e6:.0f} MB: .save('page.html') writes it>"

    def _repr_html_(self) -> str:
        style = "width: 100%; height: 720px; border: 0"
        source = html.escape(self.html)
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{source}"></iframe>'


def explore(result: xr.Dataset, points: int, title: str) -> Page:
    """The page for a sample of at most so many points."""
    payload = describe(result, positive_integer("points", points))
    loader = jinja2.PackageLoader("msvd.explorer", ".")
    environment = jinja2.Environment(loader=loader, autoescape=True)
    template = environment.get_template("page.html")
    return Page(template.render(title=title, payload=payload, plotly=get_plotlyjs()))
