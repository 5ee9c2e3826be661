"""Estimates of dimension in words. An answer has the `cloud_` variables, without that prefix."""

from collections.abc import Mapping
from typing import Any

from msvd.interface import EXPLANATIONS, describe_scales
from msvd_pipeline.cli.formatting import number, table

Answer = Mapping[str, Any]


def of_record(record: Mapping[str, Any]) -> list[str]:
    """The lines about the whole cloud in the summary of a run, if it made an estimate."""
    whole = {name.removeprefix("cloud_"): value for name, value in record["whole"].items()}
    return _lines(whole | {"units": record["units"]}) if whole else []


def of_cloud(answer: Answer) -> str:
    rows = zip(answer["neighbors"], answer["radius"], answer["dimension_by_scale"], strict=True)
    scales = table(
        ["neighbours", _heading("radius", answer), "dimension"],
        [(number(count, 1), number(radius), number(m, 2)) for count, radius, m in rows],
    )
    return "\n".join(
        [f"{answer['points']:,} points in {answer['axes']}-D", *_lines(answer), *scales]
    )


def of_labels(by: str, answers: Mapping[str, Answer]) -> str:
    noise = _heading("noise", next(iter(answers.values())))
    rows = [
        (
            _printable(label),
            f"{answer['points']:,}",
            number(answer["dimension"]),
            _real(answer),
            answer["evidence"],
            f"{answer['confidence']:.2f}",
            number(answer["noise"]),
        )
        for label, answer in answers.items()
    ]
    headings = [by, "points", "dimension", "as a real number", "evidence", "confidence", noise]
    return "\n".join(table(headings, rows))


def _lines(answer: Answer) -> list[str]:
    def length(value: float | None) -> str:
        text = number(value)
        return f"{text} {answer['units']}" if answer["units"] and text != "unknown" else text

    lines = [
        f"Whole cloud: dimension {number(answer['dimension'])}, noise {length(answer['noise'])}, "
        f"confidence {answer['confidence']:.2g}"
    ]
    if "evidence" in answer:  # results of the first release have none
        real = "" if answer["evidence"] == "none" else f" As a real number, it is {_real(answer)}."
        lines.append(EXPLANATIONS[answer["evidence"]] + real)
        lines.append(describe_scales(answer["dimension_by_scale"], answer["radius"], length))
    return [line for line in lines if line]


def _real(answer: Answer) -> str:
    if answer["evidence"] == "none":
        return "unknown"
    value, error = answer["fractional_dimension"], max(answer["dimension_error"], 0.01)
    decimals = 2 if error < 1 else 1
    return f"{value:.{decimals}f} ± {error:.{decimals}f}"


def _heading(title: str, answer: Answer) -> str:
    return f"{title} ({answer['units']})" if answer["units"] else title


def _printable(label: str) -> str:
    """A label comes from the user's file, and must neither break a row nor steer the terminal."""
    return (label if label.isprintable() else repr(label)) or "(missing)"
