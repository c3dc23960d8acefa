"""Other projects' proposal files. Nothing in one says how its boxes are laid out, so users do."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.io import loadmat
from scipy.io.matlab import MatReadError

from wsod.data.images import image_size
from wsod.data.split import Problem, Split, refuse
from wsod.data.store import save_array
from wsod.errors import UserError
from wsod.progress import progress_bar
from wsod.proposals.plain_pickle import load_plain
from wsod.proposals.store import ProposalStore

MIN_SIDE = 3
SLACK = 2  # pixels by which a box may pass its image's edge

# An image's name or number, its boxes, and their scores or None.
type Entry = tuple[object, Any, Any]


class Format(NamedTuple):
    read: Callable[[Path, Split], Iterator[Entry]]
    columns: tuple[int, int, int, int]  # where x1, y1, x2 and y2 are
    shift: tuple[int, int, int, int]  # then added, to give 0-based with the far edge exclusive


def import_proposals(path: Path, layout: str, split: Split, store: ProposalStore) -> int:
    """Store the boxes of the images of `split` that the file has, if all fit. Gives how many."""
    read, columns, shift = FORMATS[layout]
    if not path.exists():
        raise UserError(f"there is no {path} to import")
    ids, boxes, misfits = _ids_by_name(split, by_number=read is _pickled), {}, []
    try:
        for name, given, scores in progress_bar(read(path, split), "importing", "image"):
            if (id_ := ids.get(_plain_name(name))) is None:
                continue
            own = _ranked(given, scores)[:, columns] + np.array(shift, np.float32)
            height, width = image_size(split.files[id_])
            if not ((own >= -SLACK) & (own <= np.array([width, height] * 2) + SLACK)).all():
                misfits.append(
                    f"{id_} is {width}x{height}, and boxes reach {own[:, 2:].max(axis=0)}"
                )
            boxes[id_] = _cleaned(own, height, width)
    except (
        KeyError,
        IndexError,
        TypeError,
        ValueError,
        OSError,
        MatReadError,
        zlib.error,
    ) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise UserError(f"{path} is not in the format {layout}: {reason}") from None
    except NotImplementedError:
        raise UserError(f"{path} is in MATLAB's format 7.3. Save it with -v7") from None
    advice = "Nothing was imported. Is --format right, and --split?"
    refuse([Problem(f"As {layout}, boxes in {path} lie outside these images", misfits, advice)])
    if not boxes:
        raise UserError(f"{path} has boxes for none of the images of {split.source}")
    places = store.places([split.files[id_] for id_ in boxes])
    for place, own in zip(places, boxes.values(), strict=True):
        save_array(place, own)
    return len(boxes)


def _ranked(given: Any, scores: Any) -> np.ndarray:
    boxes = np.asarray(given, np.float32)
    if boxes.size and boxes.shape[1:] != (4,):
        raise ValueError(f"boxes have the shape {boxes.shape}, not (N, 4)")
    boxes = boxes.reshape(-1, 4)
    ranks = -np.asarray([] if scores is None else scores, np.float64).ravel()
    return boxes[np.argsort(ranks, kind="stable")] if len(ranks) == len(boxes) else boxes


def _cleaned(boxes: np.ndarray, height: int, width: int) -> np.ndarray:
    """Clipped, without slivers and repeats, in the same order. If none is left, the whole image."""
    boxes = boxes.clip(0, np.array([width, height] * 2, np.float32))
    boxes = boxes[(boxes[:, 2:] - boxes[:, :2]).min(axis=1) >= MIN_SIDE]
    boxes = boxes[np.sort(np.unique(boxes, axis=0, return_index=True)[1])]
    return boxes if len(boxes) else np.array([[0, 0, width, height]], np.float32)


def _ids_by_name(split: Split, by_number: bool) -> dict[str, str | None]:
    """By id, file stem or, if asked, COCO number. A stem that two images share names neither."""
    by_stem: dict[str, str | None] = {}
    for id_, path in zip(split.ids, split.paths, strict=True):
        stem = _plain_name(path.stem)
        by_stem[stem] = None if stem in by_stem else id_
    numbers = {_plain_name(number): id_ for id_, number in split.image_numbers.items()}
    return (
        by_stem
        | (numbers if by_number else {})
        | {id_: id_ for id_ in split.ids if not id_.isdigit()}
    )


def _plain_name(name: object) -> str:
    """The peers turn 000005 into 5, and 2008_000005 into 2008000005."""
    text = name.decode() if isinstance(name, bytes) else str(name)
    digits = text.replace("_", "")
    return str(int(digits)) if digits.isdecimal() else text


def _fast_rcnn(path: Path, split: Split) -> Iterator[Entry]:
    cells = loadmat(path)["boxes"].ravel()
    if cells.dtype != object:
        raise ValueError("its boxes are one array, as in fast_rcnn_demo")
    if len(cells) != len(split.ids) or not split.is_listed:
        raise ValueError(
            f"it goes by the order of a VOC list, and has {len(cells)} images where "
            f"{split.split} has {len(split.ids)}. Name the list with --split"
        )
    return ((id_, boxes, None) for id_, boxes in zip(split.ids, cells, strict=True))


def _edge_boxes(path: Path, _split: Split) -> Iterator[Entry]:
    content = loadmat(path)
    names = [name.item() for name in content["images"].ravel()]
    return zip(names, content["boxes"].ravel(), content["boxScores"].ravel(), strict=True)


def _file_per_image(path: Path, _split: Split) -> Iterator[Entry]:
    """One such file, or a folder of them."""
    for file in sorted(path.rglob("[!.]*.mat")) if path.is_dir() else [path]:
        content = loadmat(file)
        yield file.stem.removesuffix("_boxes"), content["boxes"], content.get("scores")


def _pickled(path: Path, _split: Split) -> Iterator[Entry]:
    content = load_plain(path)
    names = np.asarray(content["indexes"] if "indexes" in content else content["ids"]).tolist()
    if content.get("bbox_mode", 0) != 0:
        raise ValueError("its bbox_mode is not XYXY_ABS")
    boxes, scores = content["boxes"], content.get("scores", content.get("objectness_logits"))
    return zip(
        names, _each(boxes), [None] * len(names) if scores is None else _each(scores), strict=True
    )


def _each(values: Any) -> Sequence[Any] | np.ndarray:
    return values if isinstance(values, list | tuple) else np.asarray(values)


_XY, _YX = (0, 1, 2, 3), (1, 0, 3, 2)
_FROM_1, _INCLUSIVE = (-1, -1, 0, 0), (0, 0, 1, 1)
FORMATS = {
    "fast_rcnn": Format(_fast_rcnn, _YX, _FROM_1),
    "fast_rcnn_demo": Format(_file_per_image, _XY, _INCLUSIVE),
    "edge_boxes": Format(_edge_boxes, _YX, _FROM_1),
    "mcg": Format(_file_per_image, _YX, _FROM_1),
    "pcl": Format(_pickled, _XY, _INCLUSIVE),
    "wetectron": Format(_pickled, _XY, _INCLUSIVE),
    "detectron2": Format(_pickled, _XY, (0, 0, 0, 0)),
}
