"""The report's figures and tables, as plain text."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from msvd.features import available, features
from msvd.interface import EXPLANATIONS, Method, describe_scales, segment_table
from msvd_pipeline.readers.crs import crs_name
from msvd_pipeline.report.sample import DrawnRows
from msvd_pipeline.report.text import in_unit, number, scale_name, share, with_unit

# Fewer points than this show no shape.
TOO_FEW = 3
_WEAK = 0.2  # confidence
_MAX_LISTED = 24
_MAX_DIMENSIONS = 12
_MAX_SEGMENTS = 9

Pairs = list[tuple[str, str]]


def run_record(result: xr.Dataset) -> dict[str, Any]:
    """What the run stored about itself. A result computed in memory has no record."""
    return json.loads(result.attrs.get("msvd_run", "{}"))


def headlines(sample: DrawnRows) -> Pairs:
    """The few figures that open the page."""
    points, scales = sample.points, sample.points["scale"].values
    found = [("Points", f"{sample.n_rows:,}")]
    if points.sizes["axis"] > 3:
        found.append(("Axes", str(points.sizes["axis"])))
    elif points.sizes["point"]:
        sides = " × ".join(map(number, np.ptp(points["position"].values, axis=0)))
        whole = sample.n_drawn == sample.n_rows
        found.append(("Extent" if whole else "Extent of the sample", with_unit(sides, points)))
    ends = " to ".join(f"{scale:g}" for scale in np.unique(scales[[0, -1]]))
    found.append(("Neighbours", ends) if "radius" in points else ("Radii", with_unit(ends, points)))
    if "cloud_dimension" in points:
        found.append(("Dimension", number(float(points["cloud_dimension"]))))
        found.append(("Confidence", number(round(float(points["cloud_confidence"]), 2))))
        found.append(("Noise σ", with_unit(number(float(points["cloud_noise"])), points)))
    return found


def findings(points: xr.Dataset) -> str:
    """What the cloud's dimension rests on, and how it changes with scale."""
    if "cloud_evidence" not in points:
        return ""
    sentences = [EXPLANATIONS[str(points["cloud_evidence"].item())]]
    if (error := float(points["cloud_dimension_error"])) >= 0:
        value = float(points["cloud_fractional_dimension"])
        sentences.append(f"As a real number, it is {value:.2f} ± {max(error, 0.01):.2f}.")
    dimensions, radii = (
        points[f"cloud_{x}"].values.tolist() for x in ("dimension_by_scale", "radius")
    )
    sentences.append(describe_scales(dimensions, radii, lambda r: with_unit(number(r), points)))
    return " ".join(sentences).strip()


def plan_bounds(points: xr.Dataset) -> str:
    """For example "x from 0 to 120 and y from 40 to 80"."""
    columns = zip("xy", points["position"].values.T, strict=False)
    spans = [(name, v.min(), v.max(), np.ptp(v)) for name, v in columns]
    return " and ".join(f"{x} from {number(a, d)} to {number(b, d)}" for x, a, b, d in spans)


def cautions(sample: DrawnRows) -> Iterator[str]:
    """What a reader should know before trusting the maps."""
    points = sample.points
    if "cloud_confidence" in points and not points["cloud_confidence"] >= _WEAK:
        yield "The evidence is weak, so the cloud's dimension is a rough guide."
    if missing := sample.n_drawn - points.sizes["point"]:
        yield (
            f"{share(missing / sample.n_drawn)} of the rows have no result, and are left out "
            "below: they have no position, were filtered out, or have no point within reach."
        )
    if not points.sizes["point"]:
        return
    sparse = points["scale"].values[_too_few(points) > 0.5]
    if len(sparse):
        yield (
            f"Up to {scale_name(points, sparse[-1])}, most balls hold fewer than {TOO_FEW} "
            "points, too few to show a shape. Larger scales suit this cloud."
        )
    if sample.share_read < 1:
        yield (
            f"The sample comes from {share(sample.share_read)} of the result's chunks, evenly "
            "spaced. Gaps in the maps need not be gaps in the cloud."
        )


def _too_few(points: xr.Dataset) -> np.ndarray:
    return (points["n_neighbors"].values < TOO_FEW).mean(axis=0)


def scale_table(points: xr.Dataset) -> dict[str, list[str]]:
    """Columns by heading, with a row for each scale."""
    counts = np.quantile(points["n_neighbors"].values, [0.05, 0.5, 0.95], 0, method="nearest")
    columns = {
        "Scale": [scale_name(points, scale) for scale in points["scale"].values],
        "Neighbours": [f"{count:,}" for count in counts[1]],
        "5% to 95%": [f"{low:,} to {high:,}" for low, _, high in counts.T],
        f"Fewer than {TOO_FEW}": [share(fraction) for fraction in _too_few(points)],
    }
    medians = {in_unit("Radius", points): points["radius"]} if "radius" in points else {}
    possible = available(points)
    names = ["linearity", "planarity", "sphericity"] if "sphericity" in possible else ["pca1"]
    names += ["eigenentropy"] * ("eigenentropy" in possible)
    for name, values in features(points, names).items():
        medians["Leading share" if name == "pca1" else str(name).capitalize()] = values.round(6)
    return columns | {
        title: [_median(v) for v in values.values.T] for title, values in medians.items()
    }


def _median(values: np.ndarray) -> str:
    known = values[np.isfinite(values)]
    return number(float(np.median(known)) if len(known) else np.nan)


def dimension_shares(points: xr.Dataset) -> list[tuple[str, float, str]]:
    """Each common dimension, its share of the points, and that share as text."""
    if "dimension" not in points:
        return []
    found, counts = np.unique(points["dimension"].values, return_counts=True)
    common = np.sort(np.argsort(-counts, kind="stable")[:_MAX_DIMENSIONS])
    rows = {"unknown" if np.isnan(found[i]) else f"{found[i]:g}": counts[i] for i in common}
    rows["others"] = counts.sum() - counts[common].sum()
    return [(name, n / counts.sum(), share(n / counts.sum())) for name, n in rows.items() if n]


def largest_segments(points: xr.Dataset) -> pd.DataFrame:
    """The rows of the table of segments that the page names; none for a result without segments."""
    if "segment" not in points or not points.sizes["point"]:
        return pd.DataFrame()
    return segment_table(points).nlargest(_MAX_SEGMENTS, "size")


def segment_columns(segments: pd.DataFrame, points: xr.Dataset) -> dict[str, list[str]]:
    """Columns by heading, with a row for each of these segments."""
    if segments.empty:
        return {}
    return {
        "Segment": [str(label) for label in segments.index],
        "Share of points": [share(size / points.sizes["point"]) for size in segments["size"]],
        "Dimension": [number(m) for m in segments["dimension"]],
        in_unit("Extent", points): [number(extent) for extent in segments["extent"]],
        in_unit("Noise σ", points): [number(noise) for noise in segments["noise"]],
    }


def segment_summary(points: xr.Dataset) -> str:
    """For example "The points shown form 12 segments, and 3% of them belong to none."."""
    labels = points["segment"].values
    count = len(np.unique(labels[labels >= 0]))
    return (
        f"The points shown form {count:,} segment{'s' * (count != 1)}, "
        f"and {share(float(np.mean(labels < 0)))} of them belong to none."
    )


def data_facts(result: xr.Dataset) -> Pairs:
    """Where the points came from, and what travels with them."""
    record = run_record(result)
    found = []
    for title, key in (("Input", "inputs"), ("Centres", "at")):
        files = [f"{file['location']} ({file['rows']:,} rows)" for file in record.get(key) or []]
        found.append((title, _listed(files, "\n")))
    wkt = result["spatial_ref"].attrs.get("crs_wkt") if "spatial_ref" in result.variables else None
    columns = [v.attrs["input_column"] for v in result.values() if "input_column" in v.attrs]
    found += [
        ("Coordinate system", crs_name(wkt) if wkt else "not stated"),
        ("Unit", str(result["position"].attrs.get("units", "not stated"))),
        ("Axes", _listed(np.atleast_1d(result.attrs.get("axes", [])).tolist())),
        ("Other columns", _listed(columns)),
        ("Non-finite rows", _count(record.get("n_non_finite", result.attrs.get("n_non_finite")))),
        ("Filtered out", _count(record.get("n_filtered"))),
    ]
    return [(title, text) for title, text in found if text]


def settings(result: xr.Dataset) -> Pairs:
    """The settings of the run, under the names of its flags."""
    values = {name: result.attrs[name] for name in asdict(Method()) if name in result.attrs}
    recorded = run_record(result).get("settings", {})
    values |= {name: value for name, value in recorded.items() if value not in (None, False, [])}
    return [(name, _setting(name, value)) for name, value in values.items()]


def _setting(name: str, value: Any) -> str:
    if name in ("vectors", "normals", "estimate", "denoise", "segment") or value is True:
        return "yes"
    return _listed(
        [f"{v:.12g}" if isinstance(v, float) else v for v in np.atleast_1d(value).tolist()]
    )


def run_facts(result: xr.Dataset) -> Pairs:
    """When the run ended, how long it took, and with what."""
    record = run_record(result)
    if not record:
        return []
    stages = [f"{name} {number(seconds)} s" for name, seconds in record["stages"].items()]
    versions = [f"{name} {version}" for name, version in record["versions"].items()]
    return [
        ("Finished", str(record["finished"])),
        ("Time", f"{number(record['seconds'])} s"),
        ("Stages", ", ".join(stages)),
        ("Tiles", f"{record['tiles']:,}"),
        ("Retries", f"{record['retries']:,}"),
        ("Versions", ", ".join(versions)),
    ]


def _count(value: int | None) -> str:
    return f"{value:,}" if value else ""


def _listed(items: list[Any], separator: str = ", ") -> str:
    more = [f"and {len(items) - _MAX_LISTED:,} more"] if len(items) > _MAX_LISTED else []
    return separator.join(map(str, [*items[:_MAX_LISTED], *more]))
