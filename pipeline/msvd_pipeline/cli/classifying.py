"""What `msvd train` does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from msvd.classifier import Model
from msvd_pipeline.cli.session import Session
from msvd_pipeline.config import make_settings
from msvd_pipeline.storage.locations import redact
from msvd_pipeline.training import train_model


def train(
    session: Session,
    flags: dict[str, Any],
    inputs: Sequence[str],
    labels: str,
    classes: str | None,
    attributes: str | None,
) -> None:
    settings = make_settings(**flags, input=list(inputs))
    model = train_model(settings, labels, classes, attributes, None, session.log.on_event)
    output, scores = redact(str(settings.output)), model.scores.reset_index()
    session.log.result(
        f"Wrote {output}, for `msvd run --model`\n{_summary(model)}",
        scores=scores.astype(object).where(scores.notna(), None).to_dict("records"),
    )


def _summary(model: Model) -> str:
    features, scores = model.features, model.scores
    kind = "radii" if features.settings["radii"] else "neighbors"
    scales = ", ".join(f"{scale:g}" for scale in features.settings[kind])
    unit = f" {features.units}" if kind == "radii" and features.units else ""
    others = ["heights"] * features.has_heights + ["coordinates"] * features.coordinates
    others += features.attributes
    table = scores.rename(columns={"iou": "IoU"}).reset_index()
    return "\n".join(
        [
            "; ".join([f"Features: spectra at {kind} {scales}{unit}", *others]),
            "Scores on blocks of the cloud that were held out:",
            table.to_string(index=False, float_format="{:.2f}".format, na_rep="-", col_space=9),
            f"Mean IoU: {scores['iou'].mean():.2f}",
        ]
    )
