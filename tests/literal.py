"""The papers, line by line and one image at a time. The fast code is tested against these."""

import math
from itertools import combinations

import numpy as np
import scipy.ndimage
import torch


def iou(a, b):
    across = max(0.0, min(a[2], b[2]) - max(a[0], b[0]))
    shared = across * max(0.0, min(a[3], b[3]) - max(a[1], b[1]))
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)


def likelihood_map(boxes, scores, size):
    """Eq. 3 for one class."""
    rows, columns = np.arange(size[0]) + 0.5, np.arange(size[1]) + 0.5
    total = np.zeros(size)
    for (x1, y1, x2, y2), score in zip(boxes, scores, strict=True):
        total[np.ix_((y1 <= rows) & (rows < y2), (x1 <= columns) & (columns < x2))] += score
    return total


def region_boxes(mask):
    """Largest first; equals in reading order, which is how scipy numbers them."""
    labels, _ = scipy.ndimage.label(mask, np.ones((3, 3)))
    boxes = [[x.start, y.start, x.stop, y.stop] for y, x in scipy.ndimage.find_objects(labels)]
    areas = np.bincount(labels.ravel())[1:]
    return [boxes[region] for region in np.argsort(-areas, kind="stable")]


# A labeller takes boxes [R][4], scores [R][C] and tags, and gives seeds: (box, class, weight).


def top_boxes(boxes, scores, tags):
    free, seeds = list(range(len(boxes))), []
    for tag in tags[: len(boxes)]:
        best = max(free, key=lambda r: scores[r][tag])
        free.remove(best)
        seeds.append((boxes[best], tag, scores[best][tag]))
    return seeds


def top_cluster_floor(values):
    """The lowest value in the top cluster of the best of all splits in three."""
    ranked = np.array(sorted(values, reverse=True))

    def spread(cuts):
        return sum(((part - part.mean()) ** 2).sum() for part in np.split(ranked, cuts))

    first, _ = min(combinations(range(1, len(ranked)), 2), key=spread, default=(1, 2))
    return ranked[first - 1]


def cluster_centres(boxes, scores, tags, link_iou=0.4, max_centres=5, leftovers=5):
    free, seeds = list(range(len(boxes))), []
    for tag in tags[: len(boxes)]:
        if not free:
            break
        score = {r: scores[r][tag] for r in free}
        floor = top_cluster_floor(score.values())
        left = sorted((r for r in free if score[r] >= floor), key=score.get, reverse=True)
        centres = []
        while not centres or len(left) > leftovers:
            linked = {r: [s for s in left if iou(boxes[r], boxes[s]) > link_iou] for r in left}
            centre = max(left, key=lambda r: len(linked[r]))
            centres.append((centre, min(linked[centre], key=lambda r: (-score[r], r))))
            left = [r for r in left if r not in linked[centre]]
        for centre, best in sorted(centres, key=lambda c: (-score[c[1]], c[1]))[:max_centres]:
            free.remove(centre)
            seeds.append((boxes[centre], tag, score[best]))
    return seeds


def voted_boxes(boxes, scores, tags, size, thresholds, min_score=0.001, scaling="max"):
    """Algorithm 1."""
    seeds = []
    for tag in tags:
        voters = [r for r in range(len(boxes)) if scores[r][tag] > min_score]
        votes = likelihood_map([boxes[r] for r in voters], [scores[r][tag] for r in voters], size)
        if scaling == "min_max":
            votes -= votes.min()
        if votes.max() > 0:
            mask = votes / votes.max() > thresholds[tag]
            seeds += [(box, tag, 1.0) for box in region_boxes(mask)]
    return seeds


def assign(boxes, seeds, background, ignore_iou=0.1):
    """Per proposal: its label, its weight, and its seed's number if it is foreground."""
    targets = []
    for box in boxes:
        if not seeds:
            targets.append((background, 0.0, None))
            continue
        nearest = max(range(len(seeds)), key=lambda n: iou(box, seeds[n][0]))
        seed, label, weight = seeds[nearest]
        if iou(box, seed) >= 0.5:
            targets.append((label, weight, nearest))
        else:
            targets.append((background, weight if iou(box, seed) >= ignore_iou else 0.0, None))
    return targets


def image_loss(scores, tags):
    """Eq. 1, as a mean over classes."""
    total = 0
    for c in range(scores.shape[1]):
        phi = scores[:, c].sum().clamp(1e-6, 1 - 1e-6)
        total = total - (phi.log() if c in tags else (1 - phi).log())
    return total / scores.shape[1]


def proposal_loss(probs, targets):
    terms = [weight * probs[r, label].log() for r, (label, weight, _) in enumerate(targets)]
    return -sum(terms) / len(targets)


def cluster_loss(probs, targets):
    """Eq. 2."""
    total = 0
    for cluster in {seed for _, _, seed in targets} - {None}:
        members = [r for r, (_, _, seed) in enumerate(targets) if seed == cluster]
        label, confidence, _ = targets[members[0]]
        total = total + confidence * len(members) * probs[members, label].mean().log()
    for r, (label, weight, seed) in enumerate(targets):
        if seed is None:
            total = total + weight * probs[r, label].log()
    return -total / len(targets)


def offsets_between(box, target):
    (x1, y1, x2, y2), (u1, v1, u2, v2) = box, target
    return [
        10 * (u1 + u2 - x1 - x2) / 2 / (x2 - x1),
        10 * (v1 + v2 - y1 - y2) / 2 / (y2 - y1),
        5 * math.log((u2 - u1) / (x2 - x1)),
        5 * math.log((v2 - v1) / (y2 - y1)),
    ]


def offset_loss(offsets, boxes, seeds, targets):
    total = offsets.sum() * 0
    for r, (_, weight, seed) in enumerate(targets):
        if seed is not None:
            wanted = offsets.new_tensor(offsets_between(boxes[r], seeds[seed][0]))
            error = (offsets[r] - wanted).abs()
            total = total + weight * torch.where(error < 1, error**2 / 2, error - 0.5).sum()
    return total / len(targets)


def detections(boxes, scores, min_score, nms_iou, limit):
    """Per-class NMS over everything, then the cap: (row, class), best first."""
    found = []
    for c in range(len(scores[0])):
        kept = []
        for r in sorted(range(len(boxes)), key=lambda r: -scores[r][c]):
            if scores[r][c] > min_score and all(iou(boxes[r], boxes[k]) <= nms_iou for k in kept):
                kept.append(r)
        found += [(r, c) for r in kept]
    return sorted(found, key=lambda pair: -scores[pair[0]][pair[1]])[:limit]


def peaks(boxes, scores, tags, min_share=0.3, max_iou=0.15, max_boxes=6):
    seeds = []
    for tag in tags:
        ranked, kept = sorted(range(len(boxes)), key=lambda r: -scores[r][tag]), []
        for r in ranked:
            good = scores[r][tag] >= min_share * scores[ranked[0]][tag]
            if good and all(iou(boxes[r], boxes[k]) <= max_iou for k in kept):
                kept.append(r)
        seeds += [(boxes[r], tag, 1.0) for r in kept[:max_boxes]]
    return seeds


def mist(boxes, scores, tags, top_share=0.15, max_iou=0.2):
    seeds = []
    for tag in tags:
        ranked = sorted(range(len(boxes)), key=lambda r: -scores[r][tag])
        top = ranked[: max(int(top_share * len(boxes)), 1)]
        for place, r in enumerate(top):
            if all(iou(boxes[r], boxes[higher]) < max_iou for higher in top[:place]):
                seeds.append((boxes[r], tag, scores[r][tag]))
    return seeds
