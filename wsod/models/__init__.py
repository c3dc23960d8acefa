"""Pixels and proposals in, named scores out."""

from wsod.models.network import Network

__all__ = ["Network"]
