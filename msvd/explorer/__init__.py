"""One interactive page about a result, which needs no server and no network."""

from msvd.explorer.page import Page, explore

__all__ = ["Page", "explore"]
