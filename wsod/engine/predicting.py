"""Detections and drawings for files and folders of images."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from wsod.data.finding import PHOTO_SUFFIXES, visible_files
from wsod.data.images import read_picture
from wsod.data.split import Problem, refuse
from wsod.engine.detector import Detector
from wsod.engine.device import one_thread_each
from wsod.errors import UserError
from wsod.files import replacing
from wsod.machine import each_on_all_cores
from wsod.report.drawing import draw_detections, zoom_to

DRAWN_SIDE = 1600  # a longer image is drawn at this size
_MARK = b"Drawn by wsod"


def predict_files(detector: Detector, places: Sequence[Path], out: Path) -> tuple[int, list[str]]:
    """Writes `detections.json` and `drawn/` into `out`.

    Returns the number of images done, and what is wrong with each of the others.
    """
    images = _image_files(places, out / "drawn")
    drawings = dict(zip(images, _drawing_paths(images, out / "drawn"), strict=True))
    others = [path for path in drawings.values() if path.exists() and not _is_drawing(path)]
    refuse([Problem("The drawings would replace these files", others, "Choose another --out.")])
    out.mkdir(parents=True, exist_ok=True)

    def predict(path: Path) -> list[dict[str, Any]] | str:
        try:
            found = detector.predict(path)
            picture = read_picture(path, DRAWN_SIDE // 2)
        except UserError as error:
            return str(error) if str(path) in str(error) else f"{path}: {error}"
        boxes, labels, scores = (
            own[found.scores >= detector.config.test.sure_score] for own in found
        )
        zoom = min(zoom_to(picture, DRAWN_SIDE), 1)
        shrunk = boxes / picture.to_original
        drawing = draw_detections(picture.pixels, shrunk, labels, scores, detector.classes, zoom)
        with replacing(drawings[path]) as scratch:
            drawing.save(scratch, "JPEG", quality=88, comment=_MARK)
        return [
            {"image": str(path), "label": detector.classes[label], "score": score, "box": box}
            for box, label, score in zip(boxes.tolist(), labels, scores.tolist(), strict=True)
        ]

    with one_thread_each(len(images)):
        results = each_on_all_cores(predict, images, "predicting")
    problems = [result for result in results if isinstance(result, str)]
    if len(problems) < len(images):  # else an earlier result stays
        lines = [json.dumps(entry) for own in results if isinstance(own, list) for entry in own]
        with replacing(out / "detections.json") as scratch:
            scratch.write_text("[\n" + ",\n".join(lines) + "\n]\n")
    return len(images) - len(problems), problems


def _is_drawing(path: Path) -> bool:
    with path.open("rb") as stream:
        return _MARK in stream.read(200)


def _image_files(places: Sequence[Path], drawn: Path) -> list[Path]:
    """Each once. Earlier drawings within a folder are passed over."""
    drawn = drawn.resolve()
    inside = [place for place in places if place.resolve().is_relative_to(drawn)]
    refuse([Problem("The drawings could replace these", inside, "Choose another --out.")])
    files: dict[Path, Path] = {}
    for place in places:
        names = visible_files(place, PHOTO_SUFFIXES) if place.is_dir() else [""]
        for file in (place / name for name in names):
            if not file.resolve().is_relative_to(drawn):
                files.setdefault(Path(os.path.normpath(file.absolute())), file)
    if not files:
        raise UserError(f"there are no images in {', '.join(map(str, places))}")
    return list(files.values())


def _drawing_paths(images: Sequence[Path], drawn: Path) -> list[Path]:
    """The images' own folders and names, from where they first differ. a.png gives a.png.jpg."""
    absolute = [Path(os.path.normpath(image.absolute())) for image in images]
    root = os.path.commonpath([image.parent for image in absolute])
    names = [str(image.relative_to(root)) for image in absolute]
    taken, paths = set(names), []
    for name in names:
        if not name.lower().endswith((".jpg", ".jpeg")):
            while name in taken:
                name += ".jpg"
            taken.add(name)
        paths.append(drawn / name)
    return paths
