"""Baselines: each stage as one would first write it, on libraries."""

from typing import Self

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from scipy.cluster.vq import kmeans2
from torch import Tensor
from torchvision.ops import box_iou, roi_pool

from wsod.models import Network
from wsod.models.layers import joined
from wsod.models.roi_heads import FcHead
from wsod.structures import Batch, Outputs


def pcl_loss(boxes: Tensor, teacher: Tensor, log_probs: Tensor, tags: list[int]) -> Tensor:
    """One head's labelling, on the host, and its loss."""
    seeds, labels, weights = [], [], []
    for tag in tags:
        scores = teacher[:, tag].double().cpu().numpy()
        means, clusters = kmeans2(scores, 3, minit="++", seed=0)
        left = np.flatnonzero(clusters == means.argmax())
        linked = (box_iou(boxes[left], boxes[left]) > 0.4).cpu().numpy()
        centres: list[tuple[float, int]] = []
        while not centres or len(left) > 5:
            centre = linked.sum(axis=1).argmax()
            group = linked[centre]
            centres.append((scores[left[group]].max(), left[centre]))
            left, linked = left[~group], linked[~group][:, ~group]
        for weight, seed in sorted(centres, reverse=True)[:5]:
            seeds.append(seed)
            labels.append(tag)
            weights.append(weight)

    overlap, nearest = box_iou(boxes, boxes[seeds]).max(dim=1)
    background = (overlap < 0.5) & (overlap >= 0.1)
    total = (log_probs.new_tensor(weights)[nearest] * log_probs[:, -1])[background].sum()
    for number, (label, weight) in enumerate(zip(labels, weights, strict=True)):
        members = log_probs[(nearest == number) & (overlap >= 0.5), label]
        total = total + weight * len(members) * members.exp().mean().log()
    return -total / len(boxes)


def voted_boxes(boxes: Tensor, scores: Tensor, size: tuple[int, int]) -> list[np.ndarray]:
    """A numpy slice-add per voter, then OpenCV's connected components."""
    corners, found = boxes.int().tolist(), []
    for tag_scores in scores.tolist():
        votes = np.zeros(size, np.float32)
        for (x1, y1, x2, y2), score in zip(corners, tag_scores, strict=True):
            if score > 0.001:
                votes[y1:y2, x1:x2] += score
        mask = (votes > 0.5 * votes.max()).view(np.uint8)
        found.append(cv2.connectedComponentsWithStats(mask)[2][1:, :4])
    return found


class PlainNetwork(Network):
    """Channels first, a view at a time, with torchvision's RoI pooling. Run it in float32."""

    def place(self, device: torch.device) -> Self:
        return self.to(device)

    def forward(self, batch: Batch, dtype: torch.dtype = torch.float32) -> Outputs:
        body, head, pooled = self.body, self.roi_head, []
        assert isinstance(head, FcHead)
        for image, boxes, count in zip(batch.images, batch.boxes, batch.counts, strict=True):
            features = body.normalised(image[None]).contiguous()
            for index, conv in enumerate(body.convs):
                features = conv(features).relu_()
                if index in body.pool_after:
                    features = F.max_pool2d(features, 2)
            pooled.append(roi_pool(features, [boxes[:count]], head.size, 1 / body.stride))
        return self.heads(head.describe(joined(pooled)), batch)
