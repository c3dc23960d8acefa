"""Scores and tags in, pseudo-boxes out.

A labeller is called with a `Batch` and its teacher's scores for the batch's tags, [B, K, R] with
zeros at padding, and returns `PseudoBoxes`. `assign` turns those into a target per proposal.
"""

from wsod.labelling.assignment import assign
from wsod.labelling.cluster_centres import ClusterCentres
from wsod.labelling.given import Given
from wsod.labelling.mist import Mist
from wsod.labelling.patch_maps import PatchMaps
from wsod.labelling.peaks import Peaks
from wsod.labelling.top_box import TopBox
from wsod.labelling.voting import Voting

__all__ = ["ClusterCentres", "Given", "Mist", "PatchMaps", "Peaks", "TopBox", "Voting", "assign"]
