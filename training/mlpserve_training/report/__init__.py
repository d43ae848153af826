"""`report.html`: one page that says how good a trained model is."""

from mlpserve_training.report.findings import Findings
from mlpserve_training.report.page import write_report

__all__ = ["Findings", "write_report"]
