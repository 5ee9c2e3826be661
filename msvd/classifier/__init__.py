"""Classes of points from their spectra and heights: the features, the model, and its training."""

from msvd.classifier.feature_set import FeatureSet, choose_features
from msvd.classifier.model import Model

__all__ = ["FeatureSet", "Model", "choose_features"]
