"""Why the training of a model has stalled, and a move that gets it going."""

from symplateau.diagnosis.causes import Cause, CauseKind
from symplateau.diagnosis.examination import diagnose
from symplateau.diagnosis.findings import Finding, Kind
from symplateau.diagnosis.report import NoEscapeError, Report
from symplateau.diagnosis.route import Escape
from symplateau.diagnosis.status import Status

__all__ = ["Cause", "CauseKind", "Escape", "Finding", "Kind", "NoEscapeError", "Report", "Status", "diagnose"]
