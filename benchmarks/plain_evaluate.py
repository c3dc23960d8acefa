"""The baseline for `wsod evaluate`: a loop over detections. Takes DATA SPLIT DETECTIONS."""

import sys
from pathlib import Path

import numpy as np

from wsod.data.voc import VocSplit


def main(data: str, name: str, folder: str) -> None:
    split = VocSplit(Path(data), name)
    truth, aps = split.true_boxes(split.classes), []
    for label, class_name in enumerate(split.classes):
        objects: dict[str, list[int]] = {id_: [] for id_ in split.ids}
        for index in np.flatnonzero(truth.label == label).tolist():
            objects[split.ids[truth.image[index]]].append(index)
        text = Path(folder, f"comp4_det_{name}_{class_name}.txt").read_text()
        taken, hits = set(), []
        for id_, _, *corners in sorted(
            map(str.split, text.splitlines()), key=lambda r: -float(r[1])
        ):
            box, own = np.array(corners, float) - [1, 1, 0, 0], truth.box[objects[id_]]
            best = None
            if len(own):
                sides = np.minimum(own[:, 2:], box[2:]) - np.maximum(own[:, :2], box[:2])
                shared = sides.clip(0).prod(axis=1)
                areas = (own[:, 2:] - own[:, :2]).prod(axis=1) + (box[2:] - box[:2]).prod()
                iou = shared / (areas - shared)
                best = objects[id_][iou.argmax()] if iou.max() > 0.5 else None
            if best is None or not truth.difficult[best]:
                hits.append(best is not None and best not in taken)
                taken.add(best)
        recall = np.cumsum(hits) / np.count_nonzero((truth.label == label) & ~truth.difficult)
        precision = np.cumsum(hits) / np.arange(1, len(hits) + 1)
        aps += [precision[recall >= step * 0.1].max(initial=0) for step in range(11)]
    print(100 * np.mean(aps))


if __name__ == "__main__":
    main(*sys.argv[1:])
