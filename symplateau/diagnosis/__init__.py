"""Why a trained network has stalled, and a move that gets it going."""

from symplateau.diagnosis.examination import diagnose
from symplateau.diagnosis.findings import Finding, Kind
from symplateau.diagnosis.moves import Escape
from symplateau.diagnosis.report import NoEscapeError, Report, Status

__all__ = ["Escape", "Finding", "Kind", "NoEscapeError", "Report", "Status", "diagnose"]
