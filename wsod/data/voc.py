"""PASCAL VOC, and other data sets in its layout."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from wsod.data.finding import IMAGE_SUFFIXES
from wsod.data.split import Annotation, Problem, Split
from wsod.data.voc_layout import (
    WHERE_TO_GET_DATA,
    files_by_id,
    find_folder,
    folder_year,
    read_split,
    year_in,
)
from wsod.data.voc_xml import parse_annotation
from wsod.errors import UserError


class VocSplit(Split):
    """One list of `ImageSets/Main` or, if `split` is None, every image.

    `root` is the folder that holds `JPEGImages`, a `VOCdevkit`, or the folder above that.
    `year` picks among the data sets of a devkit.
    """

    def __init__(self, root: Path, split: str | None, year: int | None = None) -> None:
        folder = find_folder(root, year)
        images = files_by_id(folder / "JPEGImages", IMAGE_SUFFIXES)
        xmls = files_by_id(folder / "Annotations", [".xml"])
        known = images.keys() | xmls.keys()
        ids = tuple(sorted(images)) if split is None else read_split(folder, split, known)
        if not ids:
            raise UserError(f"There are no images in {folder / 'JPEGImages'}. {WHERE_TO_GET_DATA}")
        files = {id_: Path(images[id_][0]) for id_ in ids if id_ in images}
        annotations, years, broken = _parse_all({i: xmls[i][0] for i in ids if i in xmls})
        super().__init__(folder, split or "all", ids, files, annotations, is_listed=bool(split))

        self.year = year or folder_year(folder) or (years.pop() if len(years) == 1 else None)
        self.eleven_points = self.year is None or self.year < 2010
        self.withheld = not broken and self._annotations_are_secret()
        self.image_problems = _file_problems("image", folder / "JPEGImages", ".jpg", ids, images)
        self.annotation_problems = [
            Problem(
                "Cannot read these annotations", broken, "Repair them, or unlist their images."
            ),
            *_file_problems("annotation", folder / "Annotations", ".xml", ids, xmls),
        ]

    def _annotations_are_secret(self) -> bool:
        if self.year is None:
            return self.is_listed and not self.annotations
        # Test sets are secret from 2008 on, but a few of their images have a file for the layout
        # or action task.
        secret = self.year >= 2008 and self.split.rpartition("_")[2] == "test"
        return secret and len(self.annotations) < len(self.ids) / 2


def _parse_all(paths: Mapping[str, str]) -> tuple[dict[str, Annotation], set[int], list[str]]:
    """The annotations by id, the years that they state, and a line for each broken file."""
    annotations, folders, broken = {}, set(), []
    for id_, path in paths.items():
        try:
            annotations[id_], folder = parse_annotation(path)
            folders.add(folder)
        except ValueError as error:
            broken.append(f"{path}: {error}")
    return annotations, {year for year in map(year_in, folders) if year}, broken


def _file_problems(
    kind: str, folder: Path, suffix: str, ids: Iterable[str], files: Mapping[str, list[str]]
) -> list[Problem]:
    missing = [folder / f"{id_}{suffix}" for id_ in ids if id_ not in files]
    clashes = [" and ".join(sorted(files[id_])) for id_ in ids if len(files.get(id_, ())) > 1]
    return [
        Problem(f"These ids have no {kind}", missing, WHERE_TO_GET_DATA),
        Problem("These files share an id", clashes, "Keep one of each."),
    ]
