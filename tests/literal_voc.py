"""AP and CorLoc for one class, written as literally as their definitions: the tests' oracle.

Detections are (image, score, box) and objects (image, difficult, box). Boxes are whole pixels,
0-based with the far edge exclusive, and overlap is counted pixel by pixel.
"""

import math
from itertools import product


def iou(first, second):
    a, b = (set(product(range(x1, x2), range(y1, y2))) for x1, y1, x2, y2 in (first, second))
    return len(a & b) / len(a | b)


def average_precision(detections, objects, eleven_points):
    wanted = sum(not difficult for _, difficult, _ in objects)
    if wanted == 0:
        return math.nan
    taken, misses, curve = set(), 0, []
    for image, _, box in sorted(detections, key=lambda detection: -detection[1]):
        overlaps = {i: iou(box, obj[2]) for i, obj in enumerate(objects) if obj[0] == image}
        best = max(overlaps, key=overlaps.get, default=None)
        if best is None or overlaps[best] <= 0.5:
            misses += 1
        elif objects[best][1]:
            continue
        elif best in taken:
            misses += 1
        else:
            taken.add(best)
        curve.append((len(taken) / wanted, len(taken) / (len(taken) + misses)))

    if eleven_points:
        levels = [step * 0.1 for step in range(11)]
    else:
        levels = [found / wanted for found in range(1, wanted + 1)]
    precisions = [max((p for r, p in curve if r >= level), default=0) for level in levels]
    return sum(precisions) / len(levels)


def corloc(detections, objects):
    images = {image for image, _, _ in objects}
    if not images:
        return math.nan
    hits = 0
    for image in images:
        top = max((d for d in detections if d[0] == image), key=lambda d: d[1], default=None)
        if top and any(iou(top[2], box) > 0.5 for at, _, box in objects if at == image):
            hits += 1
    return hits / len(images)
