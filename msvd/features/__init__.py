"""Shape features read from the spectra of a result. They are lazy on lazy data."""

from msvd.features.conventions import CONVENTIONS
from msvd.features.datasets import available, column_names, features, optimal, table

__all__ = ["CONVENTIONS", "available", "column_names", "features", "optimal", "table"]
