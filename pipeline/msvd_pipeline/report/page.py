"""Filling in the page and writing it."""

from pathlib import Path
from typing import Any

import jinja2
import xarray as xr

import msvd
from msvd.errors import InputError
from msvd_pipeline.report import charts, facts
from msvd_pipeline.report.maps import draw_atlas
from msvd_pipeline.report.sample import draw_sample
from msvd_pipeline.storage import locations


def write_report(
    result: locations.Location | xr.Dataset, path: locations.Location, overwrite: bool = False
) -> None:
    """Write one self-contained HTML page about a result.

    Parameters
    ----------
    result : path, URL or xarray.Dataset
        A stored result, or one in memory, whole or a selection of its points.
    path : path or URL
        The page to write. Its name must end with .html.
    overwrite : bool
        Also replace a file that is no msvd report. An earlier report is always replaced.

    Examples
    --------
    >>> ds = msvd.spectra(np.random.default_rng(0).random((300, 3)), radii=[0.2, 0.4])
    >>> write_report(ds, "cube.html")
    """
    check_page_target(path, "report", overwrite)
    if isinstance(result, xr.Dataset):
        page = _render(result, Path(locations.base_name(path)).stem)
    else:
        from msvd_pipeline.store import open_result

        page = _render(open_result(result), locations.base_name(result))
    with locations.creating(path) as local:
        Path(local).write_text(page, encoding="utf-8", errors="replace")


def check_page_target(path: locations.Location, kind: str, overwrite: bool) -> None:
    """Refuse a name that is no web page's, and a file whose title does not end with the `kind`."""
    if not locations.base_name(path).lower().endswith((".html", ".htm")):
        raise InputError(f"The {kind} is a web page: end {locations.redact(path)} with .html.")
    fs, inner = locations.filesystem(path)
    mark = f"msvd {kind}</title>".encode()
    if not overwrite and fs.isfile(inner) and fs.size(inner) and mark not in fs.head(inner, 4096):
        raise InputError(
            f"{locations.redact(path)} exists, and is no msvd {kind}. "
            "Choose another name, or pass --overwrite."
        )


def _render(result: xr.Dataset, title: str) -> str:
    sample = draw_sample(result)
    content: dict[str, Any] = {
        "title": title,
        "version": msvd.__version__,
        "sample": sample,
        "n_axes": result.sizes["axis"],
        "estimated": "dimension" in result,
        "headlines": facts.headlines(sample),
        "findings": facts.findings(sample.points),
        "cautions": list(facts.cautions(sample)),
        "data": facts.data_facts(result),
        "settings": facts.settings(result),
        "run": facts.run_facts(result),
        "atlas": None,
    }
    if sample.points.sizes["point"]:
        segments = facts.largest_segments(sample.points)
        content |= {
            "atlas": draw_atlas(sample.points, segments.index.tolist()),
            "segment_summary": "segment" in sample.points and facts.segment_summary(sample.points),
            "segment_table": facts.segment_columns(segments, sample.points),
            "bounds": facts.plan_bounds(sample.points),
            "spectra_chart": charts.spectra_chart(sample.points),
            "dimension_chart": charts.dimension_chart(sample.points),
            "ball_chart": charts.ball_chart(sample.points),
            "scale_table": facts.scale_table(sample.points),
            "dimension_shares": facts.dimension_shares(sample.points),
        }
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("msvd_pipeline.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html").render(content)
