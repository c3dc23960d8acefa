"""Region proposals: the candidate boxes that a detector scores."""

from wsod.proposals.search import selective_search

__all__ = ["selective_search"]
