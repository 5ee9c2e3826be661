"""Numbers and scales as the report writes them."""

import math

import xarray as xr

_SYMBOLS = {"metre": "m", "millimetre": "mm", "foot": "ft", "US survey foot": "ftUS"}


def number(value: float, span: float = 0) -> str:
    """Three significant digits, of the value or of the `span` that it must resolve."""
    if not math.isfinite(value):
        return "–"
    size = min(abs(value), span or math.inf)
    if size <= span / 1e4:
        return "0"
    if not 1e-4 <= abs(value) < 1e12:
        return f"{value:.3g}"
    text = f"{value:,.{max(0, 2 - math.floor(math.log10(size)))}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def share(fraction: float) -> str:
    """A percentage that shows neither a rare case as none nor a common one as all."""
    if 0 < fraction < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < fraction < 1 else f"{number(round(100 * fraction, 1))}%"


def unit(ds: xr.Dataset) -> str:
    """The unit of the coordinates, as a symbol if it has one; empty where it is not known."""
    name = str(ds["position"].attrs.get("units", ""))
    return _SYMBOLS.get(name, name)


def with_unit(length: str, ds: xr.Dataset) -> str:
    """For example "2 m"."""
    return f"{length} {unit(ds)}".strip()


def in_unit(title: str, ds: xr.Dataset) -> str:
    """For example "Height (m)"."""
    return f"{title} ({unit(ds)})" if unit(ds) else title


def scale_name(ds: xr.Dataset, scale: float) -> str:
    """For example "r = 0.5 m" or "k = 16"."""
    name = f"k = {scale:.0f}" if "radius" in ds else with_unit(f"r = {scale:.12g}", ds)
    return name.replace(" ", "\N{NO-BREAK SPACE}")
