"""The report: one self-contained HTML page about a result."""

from msvd_pipeline.report.page import write_report

__all__ = ["write_report"]
