"""Everything that is wrong with a data set, found in one pass."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

from wsod.config import Config, DataSettings
from wsod.data.dataset import unlearnable
from wsod.data.images import read_picture
from wsod.data.partition import training_part
from wsod.data.reading import read_all
from wsod.data.split import Split
from wsod.errors import UserError
from wsod.machine import each_on_all_cores
from wsod.ops import box_iou
from wsod.proposals.store import ProposalStore

FEW_IMAGES = 10  # with a tag, or without it
RECALL_IMAGES = 500
RECALL_IOUS = (0.5, 0.7)


@dataclass
class Findings:
    images: int = 0
    negatives: int = 0
    classes: dict[str, int] = field(default_factory=dict)  # the images tagged with each
    problems: list[str] = field(default_factory=list)
    trainable: bool = False  # false if a problem is worse than a bad box
    notes: list[str] = field(default_factory=list)
    proposal_recall: dict[str, float] | None = None  # per cent, by IoU


def check(config: Config) -> Findings:
    data = config.data
    try:
        splits = read_all(data.root, data.year, data.images)
    except UserError as error:
        return Findings(problems=[str(error)])
    whole = _joined(splits)
    faults = [
        f"{problem.what}: {place}. {problem.advice}"
        for split in splits
        for problem in split.image_problems + ([] if split.withheld else split.annotation_problems)
        for place in problem.places
    ]
    verdicts = each_on_all_cores(_fault, list(whole.files.values()), "reading")
    unreadable = dict(zip(whole.files, verdicts, strict=True))
    faults = list(dict.fromkeys(faults + [fault for fault in verdicts if fault]))

    annotated = whole.subset("all", whole.annotations)
    classes = data.classes or annotated.classes
    tags = annotated.tags(classes)
    counts = np.bincount([tag for own in tags for tag in own], minlength=len(classes)).tolist()
    tagged = dict(zip(classes, counts, strict=True))
    faults += unlearnable({name: n for name, n in tagged.items() if n}, len(tags))
    for split in splits if not faults else ():
        if split.split == data.train_split or not split.is_listed:
            faults += _training_faults(split, data)

    findings = Findings(len(whole.ids), tags.count(()), tagged, faults, trainable=not faults)
    findings.notes = whole.notes + _scarce(tagged, len(tags))
    if whole.has_boxes:
        readable = whole.subset("all", (i for i in annotated.ids if unreadable.get(i) == ""))
        findings.problems += [
            f"This box is empty, inverted or outside its image; its tag stays: {place}"
            for place in readable.sift_boxes(classes)[1]
        ]
        try:
            findings.proposal_recall = _proposal_recall(readable, classes, config)
        except UserError as error:
            findings.problems.append(str(error))
            findings.trainable = False
    return findings


def _joined(splits: Sequence[Split]) -> Split:
    """Every image once, without the problems, which would stop the rest from being looked at."""
    return Split(
        splits[0].source,
        "all",
        ids=tuple(dict.fromkeys(id_ for split in splits for id_ in split.ids)),
        files={id_: file for split in splits for id_, file in split.files.items()},
        annotations={i: own for s in splits if not s.withheld for i, own in s.annotations.items()},
        notes=splits[0].notes,
    )


def _training_faults(whole: Split, data: DataSettings) -> list[str]:
    """What shows only in the training images, with the classes that were asked for."""
    try:
        train = training_part(whole, data).tagged(data.classes)
    except UserError as error:
        return [str(error)]
    return unlearnable(train.counts(), len(train.images))


def _fault(image: Path) -> str:
    try:
        read_picture(image, least_side=1)
    except UserError as error:
        return str(error)
    return ""


def _scarce(tagged: dict[str, int], images: int) -> list[str]:
    with_few = [name for name, count in tagged.items() if count < FEW_IMAGES]
    few_without = [name for name, count in tagged.items() if 0 < images - count < FEW_IMAGES]
    return [
        f"Fewer than {FEW_IMAGES} images {which} these tags, perhaps too few: {', '.join(names)}"
        for which, names in [("have", with_few), ("lack", few_without)]
        if names
    ]


def _proposal_recall(
    split: Split, classes: Sequence[str], config: Config
) -> dict[str, float] | None:
    """Of the objects that are not difficult, on images from all over the data set."""
    sample = split.subset("sample", split.ids[:: len(split.ids) // (RECALL_IMAGES + 1) + 1])
    truth = sample.sift_boxes(classes)[0]
    files = ProposalStore(config.cache_dir, config.proposals).files_for(sample.paths)
    best: list[float] = []
    for image, file in enumerate(files):
        objects = torch.from_numpy(truth.box[(truth.image == image) & ~truth.difficult])
        best += box_iou(objects, torch.from_numpy(np.load(file))).amax(dim=1).tolist()
    return (
        {str(t): 100 * float(np.mean(np.array(best) >= t)) for t in RECALL_IOUS} if best else None
    )
