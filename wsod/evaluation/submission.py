"""VOC's submission files: one per class, with lines of `id score xmin ymin xmax ymax`."""

import logging
import math
import re
import tarfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from wsod.data.split import Problem, Split, refuse
from wsod.data.text import class_key, listing, read_text
from wsod.errors import UserError
from wsod.evaluation.detections import Detections
from wsod.files import replacing

logger = logging.getLogger(__name__)

_TO_VOC_PIXELS = np.array([1.0, 1.0, 0.0, 0.0])  # 1-based, and the far edge is inclusive.
_FILE_NAME = re.compile(r"comp[34]([_-].+)?_det_.+\.txt")  # The optional part is a salt.


def write_submission(
    folder: Path, split: str, detections: Detections, ids: Sequence[str], classes: Sequence[str]
) -> None:
    """Write `comp4_det_<split>_<class>.txt` for every class, detected or not."""
    for label, name in enumerate(classes):
        chosen = detections.label == label
        rows = zip(
            detections.image[chosen].tolist(),
            detections.score[chosen].tolist(),
            (detections.box[chosen] + _TO_VOC_PIXELS).tolist(),
            strict=True,
        )
        lines = (  # Scores are exact, so that ranks survive; nine digits hold any float32.
            f"{ids[image]} {score!r} {x1:.9g} {y1:.9g} {x2:.9g} {y2:.9g}\n"
            for image, score, (x1, y1, x2, y2) in rows
        )
        with replacing(folder / _file_name(split, name)) as scratch:
            scratch.write_text("".join(lines), encoding="utf-8")


def write_archive(path: Path, folder: Path, split: str, year: int, classes: Sequence[str]) -> None:
    """The files that `write_submission` left in `folder`, laid out for VOC's evaluation server."""
    with replacing(path) as scratch, tarfile.open(scratch, "w:gz") as archive:
        for name in (_file_name(split, name) for name in classes):
            archive.add(folder / name, f"results/VOC{year}/Main/{name}")


def read_submission(
    folder: Path, split: str, ids: Sequence[str], classes: Sequence[str]
) -> Detections:
    """Read one file per class. Files named for another split do if they are the only set."""
    image_of_id = {id_: index for index, id_ in enumerate(ids)}
    paths = _class_files(folder, split, classes)
    return Detections.concatenate(
        _read_class(path, label, image_of_id) for label, path in enumerate(paths)
    )


def write_image_list(folder: Path, split: str, ids: Sequence[str]) -> None:
    """For a data set without lists of its own: which of its images the files are about."""
    with replacing(_image_list(folder, split)) as scratch:
        scratch.write_text("".join(f"{id_}\n" for id_ in ids), encoding="utf-8")


def listed_images(folder: Path, split: str, whole: Split) -> Split:
    """The images that `write_image_list` named or, without such a list, all."""
    path = _image_list(folder, split)
    if not path.is_file():
        return whole
    ids, known = read_text(path).split("\n")[:-1], set(whole.ids)
    gone = [id_ for id_ in ids if id_ not in known]
    refuse([Problem(f"{whole.source} lacks images of {path}", gone, "Give the same data.")])
    return whole.subset(split, ids)


def submission_folder(path: Path, split: str) -> Path:
    """`path` or, if that is a tested run, its folder with the files of `split`."""
    folders = [path / "detections", path / "top_boxes"]
    start = f"comp4_det_{_escaped(split)}_"
    having = [own for own in folders if any(f.name.startswith(start) for f in own.glob("comp4*"))]
    return having[0] if having else path


def _file_name(split: str, class_name: str) -> str:
    return f"comp4_det_{_escaped(split)}_{_escaped(class_name)}.txt"


def _image_list(folder: Path, split: str) -> Path:
    return folder / f"images_{_escaped(split)}.txt"


def _escaped(name: str) -> str:
    """`name` with %XX for each character that some system forbids in a file name."""
    return re.sub(r'[\x00-\x1f%/\\:*?"<>|]', lambda match: f"%{ord(match[0]):02X}", name)


def _class_files(folder: Path, split: str, classes: Sequence[str]) -> list[Path]:
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder. Give the one with the comp4_det_*.txt files.")
    sets = _file_sets(folder, classes)
    ending = class_key(f"_det_{_escaped(split)}")
    prefixes = [prefix for prefix in sets if prefix.endswith(ending)] or list(sets)
    if not prefixes:
        raise UserError(
            f"{folder} has no file named comp4_det_{split}_<class>.txt "
            f"for any of the classes: {', '.join(classes)}."
        )
    if len(prefixes) > 1:
        patterns = [f"{prefix}_<class>.txt" for prefix in prefixes]
        raise UserError(
            f"{folder} holds several sets of detections:{listing(patterns)}"
            "Put the one to score in a folder of its own."
        )
    prefix = prefixes[0]
    if missing := [f"{prefix}_{_escaped(c)}.txt" for c in classes if c not in sets[prefix]]:
        raise UserError(
            f"{folder} lacks the files of some classes:{listing(missing)}"
            "Add an empty file for a class with no detections, or pick classes with --classes."
        )
    return [sets[prefix][name] for name in classes]


def _file_sets(folder: Path, classes: Sequence[str]) -> dict[str, dict[str, Path]]:
    """The files by what their names hold before the class, and then by class."""
    # Longest first, so that the file of `traffic_light` is not taken for that of `light`.
    endings = {
        name: class_key(f"_{_escaped(name)}.txt") for name in sorted(classes, key=len, reverse=True)
    }
    sets: dict[str, dict[str, Path]] = {}
    for path in sorted(folder.iterdir()):
        file_name = class_key(path.name)
        name = next((name for name in endings if file_name.endswith(endings[name])), None)
        if name is None or not _FILE_NAME.fullmatch(file_name):
            continue
        files = sets.setdefault(file_name.removesuffix(endings[name]), {})
        if files.setdefault(name, path) != path:
            raise UserError(f"{files[name]} and {path} are for the same class. Keep one.")
    return sets


def _read_class(path: Path, label: int, image_of_id: Mapping[str, int]) -> Detections:
    table = _read_table(path, image_of_id)
    box = table[:, 2:] - _TO_VOC_PIXELS
    if inverted := np.count_nonzero((box[:, 2:] <= box[:, :2]).any(axis=1)):
        logger.warning(
            "%s: %d boxes end before they start, and count as misses. "
            "Lines must give corners, not width and height.",
            path,
            inverted,
        )
    return Detections(table[:, 0].astype(np.int64), np.full(len(table), label), table[:, 1], box)


def _read_table(path: Path, image_of_id: Mapping[str, int]) -> np.ndarray:
    """Rows of image index, score and four corners."""
    lines = read_text(path).split("\n")
    if any(map(str.strip, lines)):
        with suppress(ValueError):
            table = np.loadtxt(
                lines, converters={0: image_of_id.__getitem__}, comments=None, ndmin=2
            )
            if table.shape[1] == 6 and np.isfinite(table).all():
                return table

    # Line by line is slower, but takes ids with spaces and can say where a fault is.
    rows = []
    for number, line in enumerate(map(str.strip, lines), start=1):
        if line:
            try:
                rows.append(_parse_line(line, image_of_id))
            except ValueError as error:
                raise UserError(f"{path}, line {number}: {error}: {line[:200]!r}") from None
    return np.array(rows, dtype=np.float64).reshape(-1, 6)


def _parse_line(line: str, image_of_id: Mapping[str, int]) -> tuple[float, ...]:
    id_, *fields = line.rsplit(maxsplit=5)  # From the right: an id can hold spaces.
    try:
        score, x1, y1, x2, y2 = map(float, fields)
    except ValueError:
        raise ValueError("expected 'id score xmin ymin xmax ymax', with decimal points") from None
    if not math.isfinite(score + x1 + y1 + x2 + y2):
        raise ValueError("a number is not finite")
    if id_ not in image_of_id:
        raise ValueError(f"the split has no image with the id '{id_}'")
    return image_of_id[id_], score, x1, y1, x2, y2
