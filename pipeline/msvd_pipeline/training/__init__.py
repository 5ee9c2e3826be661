"""`msvd train`: draw labelled points, compute their features as a run does, and fit a model."""

from msvd_pipeline.training.request import train, train_model

__all__ = ["train", "train_model"]
