"""Scores, made from sums that can be added, so that chunks and dask change nothing."""

from xdownscale.verification.scores import Score
from xdownscale.verification.table import scorecard
from xdownscale.verification.verify import verify

__all__ = ["Score", "scorecard", "verify"]
