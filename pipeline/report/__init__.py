"""`report`: one self-contained HTML page on a workspace's corpus and training runs."""

from pipeline.report.render import write_report

__all__ = ["write_report"]
