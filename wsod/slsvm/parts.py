"""Part suppression: an SVM that tells the voted boxes from their parts and from negative images."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from wsod.method_settings import PartSettings
from wsod.ops import box_iou
from wsod.progress import progress_bar
from wsod.slsvm.features import Regions, scores_of
from wsod.slsvm.mining import HardNegatives
from wsod.slsvm.solver import minimise

SVM_STEPS = 100


def voted_boxes(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    """Eq. 6 and 7: boxes [R, 4], scores [R, K] -> [K, 4].

    Theta lies `threshold` of the way from the image's median score to its best.
    """
    best = scores.amax(dim=0)
    theta = best - (1 - threshold) * (best - scores.median(dim=0).values)
    voters = (scores >= theta).to(boxes.dtype)
    return voters.T @ boxes / voters.sum(dim=0)[:, None]


def parts_of(voted: Tensor, boxes: Tensor, max_iou: float) -> Tensor:
    """Eq. 8: bool [R, K]."""
    overlaps = box_iou(voted, boxes).T
    return (overlaps > 0) & (overlaps <= max_iou)


def suppress_parts(
    latent: Tensor, regions: Regions, labels: Tensor, settings: PartSettings
) -> Tensor:
    """A new model. Each pass over the images adds the negatives that the last model gets wrong."""
    model = latent
    positives: list[list[Tensor]] = [[] for _ in latent.T]
    # A pool holds twice its limit, in float16.
    limit = math.ceil(settings.memory_gb * 1e9 / (2 * 2 * latent.numel()))
    pools = [HardNegatives(limit) for _ in latent.T]
    for lap in range(settings.mining_passes):
        title = f"hard negatives, pass {lap + 1} of {settings.mining_passes}"
        for image in progress_bar(range(regions.images), title, "image"):
            view = regions.view(image)
            boxes, features = view.boxes[0], regions.features(view)
            negative = (labels[image] < 0).repeat(len(boxes), 1)
            if tags := list(regions.batches.data.images[image].tags):
                voted = voted_boxes(boxes, scores_of(features, latent[:, tags]), settings.threshold)
                negative[:, tags] = parts_of(voted, boxes, settings.max_iou)
                if lap == 0:
                    for tag, own in zip(tags, regions.features(view, voted), strict=True):
                        positives[tag].append(own)
            scores = scores_of(features, model).masked_fill_(~negative, -torch.inf)
            for pool, own in zip(pools, scores.T.contiguous(), strict=True):
                pool.offer(image, features, own, least=-1 if lap else -torch.inf)

        columns = []
        for weights, own, pool in zip(model.T, positives, pools, strict=True):
            start = weights if lap else torch.zeros_like(weights)
            columns.append(fit_svm(torch.stack(own), pool.renewed(weights), start, settings))
        model = torch.stack(columns, dim=1)
    return model


def fit_svm(positives: Tensor, negatives: Tensor, start: Tensor, settings: PartSettings) -> Tensor:
    """One class's weights [D + 1], by the squared hinge loss."""

    def losses(weights: Tensor) -> Iterator[Tensor]:
        missed = (1 - scores_of(positives, weights[:, None])).relu().square().sum()
        mistaken = (1 + scores_of(negatives, weights[:, None])).relu().square().sum()
        yield settings.loss_weight * (settings.positive_weight * missed + mistaken)

    return minimise(losses, start, SVM_STEPS)
