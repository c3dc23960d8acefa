"""Which images train and which test, also where the data set does not say."""

import hashlib
import logging
from collections.abc import Container

from wsod.config import DataSettings
from wsod.data.reading import read_data
from wsod.data.split import Split
from wsod.data.store import fingerprints
from wsod.data.text import class_key
from wsod.errors import UserError

logger = logging.getLogger(__name__)


def training_data(data: DataSettings) -> Split:
    """The training split of each year or, of data without lists, all of it."""
    whole = read_data(data.root, data.train_split, data.year, data.images)
    sources = {whole.source}
    for year in data.extra_years:
        extra = read_data(data.root, data.train_split, year, data.images)
        if extra.source in sources:
            raise UserError(
                f"data.extra_years would add {extra.source} twice. Name each year once, "
                "and give the VOCdevkit that holds them as data.root"
            )
        sources.add(extra.source)
        whole = whole.joined(extra, prefix=f"VOC{year}/")
    return whole


def training_split(data: DataSettings) -> Split:
    whole = training_data(data)
    for note in whole.notes:
        logger.warning(note)
    train = training_part(whole, data)
    if not whole.is_listed:
        held_out = len(whole.ids) - len(train.ids)
        logger.info("%d of %d images are held out for `wsod test`", held_out, len(whole.ids))
        if unseen := set(map(class_key, whole.classes)) - set(map(class_key, train.classes)):
            logger.warning("only test images have these tags: %s", ", ".join(sorted(unseen)))
    return train


def training_part(whole: Split, data: DataSettings) -> Split:
    if whole.is_listed:
        return whole
    held_out = held_out_ids(whole, data.held_out_share)
    return whole.subset("train", (id_ for id_ in whole.ids if id_ not in held_out))


def splits_to_score(
    data: DataSettings, seen: Container[int], corloc: bool
) -> tuple[Split, Split | None]:
    """The images to test on and, if wanted and there are any, the training images.

    Without lists they are told apart by the fingerprints that training has `seen`. So no training
    image is tested on, however the data set has been renamed or added to since.
    """
    root, images = (
        (data.test_root, data.test_images) if data.test_root else (data.root, data.images)
    )
    whole = read_data(root, data.test_split, data.year, images)
    test, train = (whole, None) if whole.is_listed else _unseen_and_seen(whole, seen)
    if not test.ids:
        raise UserError(
            f"training has seen every image of {root}, so none is left to test on. "
            "Give other images with data.test_root=..., or train with data.holdout above 0"
        )
    if data.test_root and train and train.ids:
        logger.warning("left out %d images of %s that training has seen", len(train.ids), root)
    if corloc and (data.test_root or whole.is_listed):
        whole = read_data(data.root, data.train_split, data.year, data.images)
        train = whole if whole.is_listed else _unseen_and_seen(whole, seen)[1]
    return test, train if corloc and train and train.ids else None


def _unseen_and_seen(whole: Split, seen: Container[int]) -> tuple[Split, Split]:
    marks = zip(whole.ids, fingerprints(whole.paths), strict=True)
    trained = {id_ for id_, mark in marks if mark in seen}
    fresh = [
        i for i in whole.ids if i not in trained and (i in whole.test_ids or not whole.test_ids)
    ]
    return whole.subset("test", fresh), whole.subset("train", sorted(trained))


def held_out_ids(whole: Split, share: float) -> frozenset[str]:
    """Those that the user marked, or else that share of each combination of tags, but never all."""
    if whole.test_ids:
        return whole.test_ids
    tags = whole.tags(whole.classes)
    shuffled = [hashlib.sha256(id_.encode(errors="replace")).digest() for id_ in whole.ids]
    chosen, owed, previous = set(), 0.5, None
    for own, _, id_ in sorted(zip(tags, shuffled, whole.ids, strict=True)):
        owed += share
        if own == previous and owed >= 1:
            chosen.add(id_)
            owed -= 1
        previous = own
    return frozenset(chosen)
