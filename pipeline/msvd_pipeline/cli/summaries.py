"""Results, plans and inputs in words."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from msvd_pipeline.cli import estimates
from msvd_pipeline.cli.formatting import number, table

if TYPE_CHECKING:
    from msvd_pipeline.jobs import JobOutcome, Outcome
    from msvd_pipeline.run.planning import Plan

Record = Mapping[str, Any]
MOST_LISTED = 12
# Of more files than this, each gets a line and no table.
_MOST_IN_FULL = 8


def of_run(result: Outcome, briefly: bool = False) -> str:
    record = result.record
    if result.computed:
        resumed = ", resumed" if record["resumed"] else ""
        head = f"Wrote {result.output} in {_duration(record['seconds'])}{resumed}: {_rows(record)}"
    else:
        head = f"{result.output} is up to date: {_rows(record)}"
    findings = [] if briefly else _findings(record)
    return "\n".join([head, *findings, *(f"Wrote {path}" for path in result.written)])


def of_files(outcome: JobOutcome) -> str:
    computed = [result for result in outcome.results.values() if result.computed]
    lines = [
        f"Files: {len(computed)} computed, {len(outcome.results) - len(computed)} up to date, "
        f"{len(outcome.failures)} failed"
    ]
    changed = [result for result in outcome.results.values() if result.computed or result.written]
    if len(changed) > _MOST_IN_FULL:
        return "\n".join([*(of_run(result, briefly=True) for result in changed), "", *lines])
    for result in changed:
        lines += ["", of_run(result)]
    return "\n".join(lines)


def of_record(path: str, record: Record) -> str:
    kind = "a result" if record["kind"] == "result" else "an ingested cloud"
    given = {key: value for key, value in record["settings"].items() if value}
    stages = [f"{stage} {_duration(seconds)}" for stage, seconds in record["stages"].items()]
    facts = {
        "inputs": _sources(record["inputs"]),
        "core points": _sources(record["at"]),
        "crs": record["crs"],
        "settings": "  ".join(f"{key}={_plain(value, ',')}" for key, value in given.items()),
        "variables": _shortened(record["variables"], ", "),
        "started": record["started"] + (", resuming an earlier run" if record["resumed"] else ""),
        "finished": f"{record['finished']}, after {_duration(record['seconds'])}",
        "stages": ", ".join(stages),
        "retries": record["retries"],
        "warnings": "\n".join(record.get("warnings", [])),
        "versions": ", ".join(f"{name} {version}" for name, version in record["versions"].items()),
    }
    return "\n".join([f"{path} is {kind}: {_rows(record)}", *_facts(facts), *_findings(record)])


def of_input(path: str, description: Record) -> str:
    facts = {key.replace("_", " "): value for key, value in description.items()}
    facts["columns"] = [f"{name} ({kind})" for name, kind in description["columns"].items()]
    return "\n".join([path, *_facts(facts)])


def of_plan(plan: Plan) -> str:
    facts = {
        "tiles": f"{plan.tiles:,} of up to {plan.tile_points:,} points",
        "halo overhead": f"{plan.halo_overhead:.0%}",
        "workers": plan.workers,
        "peak memory": _size(plan.peak_memory),
        "working data": _size(plan.work_bytes),
        "output": f"{_size(plan.output_bytes)} before compression",
        "tasks": plan.tasks,
        "objects": plan.objects,
        "requests": plan.requests,
        "rough time": _duration(plan.seconds),
    }
    rows = zip_longest(plan.scales, plan.expected_neighbors)
    scales = table(
        [_scale_heading(plan.scale_kind, plan.units), "expected neighbours"],
        [(f"{scale:g}", number(count, digits=1)) for scale, count in rows],
    )
    return "\n".join(
        [f"{plan.n_rows:,} points in {plan.n_axes}-D", *_facts(facts), *scales, *plan.notes]
    )


def _rows(record: Record) -> str:
    text = f"{record['n_rows']:,} points in {record['n_axes']}-D"
    if record["at"] or record["settings"].get("sample"):
        text += f", against a cloud of {record['n_points']:,}"
    if record["n_non_finite"]:
        text += f"; {record['n_non_finite']:,} with a non-finite coordinate"
    if record["n_filtered"]:
        text += f"; {record['n_filtered']:,} left out by the filter"
    return text


def _findings(record: Record) -> list[str]:
    if "summary" not in record:
        return []
    heading = _scale_heading(record["scale_kind"], record["units"])
    rows = [
        (f"{row['scale']:g}", number(row["median_neighbors"]), f"{row['share_too_few']:.1%}")
        for row in record["summary"]
    ]
    lines = table([heading, "median neighbours", "fewer than 3"], rows)
    if (recall := record.get("measured_recall")) is not None:
        lines.append(f"In a sample, the search found {recall:.1%} of the true neighbours.")
    return lines + estimates.of_record(record)


def _scale_heading(kind: str, units: str | None) -> str:
    if kind == "neighbors":
        return "k"
    return f"radius ({units})" if units else "radius"


def _sources(entries: Sequence[Record]) -> str:
    return _shortened([f"{entry['location']} ({entry['rows']:,} rows)" for entry in entries], "\n")


def _facts(facts: Record) -> list[str]:
    width = max(map(len, facts))
    return [
        f"  {name:{width}}  " + _plain(value, ", ").replace("\n", "\n" + " " * (width + 4))
        for name, value in facts.items()
        if value not in (None, "", [])
    ]


def _plain(value: Any, separator: str) -> str:
    match value:
        case list():
            return _shortened([_plain(item, separator) for item in value], separator)
        case bool():
            return str(value).lower()
        case int() if separator != ",":
            return f"{value:,}"
        case float():
            return f"{value:.12g}"
    return str(value)


def _shortened(items: Sequence[str], separator: str) -> str:
    if len(items) > 2 * MOST_LISTED:
        items = [*items[:MOST_LISTED], f"and {len(items) - MOST_LISTED:,} more"]
    return separator.join(items)


def _size(n_bytes: float) -> str:
    for unit, size in [("TB", 1e12), ("GB", 1e9), ("MB", 1e6)]:
        if n_bytes >= size:
            return f"{number(n_bytes / size, 2)} {unit}"
    return "under 1 MB"


def _duration(seconds: float) -> str:
    for unit, size in [("h", 3600), ("min", 60)]:
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.1f} s"
