"""Tags from a CSV, in the layouts that people and spreadsheets make."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from wsod.data.finding import PHOTO_SUFFIXES, ImageFinder, visible_files
from wsod.data.split import Annotation, Object, Problem, Split
from wsod.data.tag_columns import SPLIT_HEADINGS, Row, row_tags
from wsod.data.text import class_key, composed, read_text, split_role
from wsod.errors import UserError

MAX_TABLE_BYTES = 100_000_000

_DELIMITERS = "\t;,"
_SAMPLE_ROWS = 200
_IMAGE_HEADING = re.compile(r"(image|img|photo|picture|file)s?[ _]?(name|path|id)?|path|name|id")


class _Layout(NamedTuple):
    delimiter: str
    image_column: int


def read_tag_table(path: Path, images: Path | None = None) -> Split:
    """`images` is the folder that the table's names start from; by default, the table's own."""
    text, finder = read_text(path, MAX_TABLE_BYTES), ImageFinder(images or path.parent)
    delimiter, column = _find_layout(path, text, finder)
    rows = _rows(path, text, delimiter)
    header, first = _find_header(rows, column, finder)
    unnamed = [f"{path}, line {row.line}" for row in rows[first:] if not row.cell(column)]
    rows = [row for row in rows[first:] if row.cell(column)]

    tags, problems, notes = row_tags(path, header, rows, column)
    names = list(dict.fromkeys(row.cell(column) for row in rows))
    found, image_problems = finder.find_all(names, path.stem)
    ids = {name: _id(found[name], finder.folder) if name in found else name for name in names}
    objects: dict[str, list[Object]] = {id_: [] for id_ in ids.values()}
    for row, own in zip(rows, tags, strict=True):
        objects[ids[row.cell(column)]] += map(Object, own)

    marked, unknown = _marked_for_testing(path, header, rows)
    problems += [Problem("These rows name no image", unnamed, "Name it in every row."), unknown]
    return Split(
        path,
        "all",
        tuple(sorted(objects)),
        {ids[name]: file for name, file in found.items()},
        {id_: Annotation(own) for id_, own in objects.items()},
        image_problems,
        problems,
        notes + _unlisted_note(path, set(found.values())),
        test_ids=frozenset(ids[row.cell(column)] for row in marked),
    )


def _rows(path: Path, text: str, delimiter: str, limit: int | None = None) -> list[Row]:
    """Those that are not blank."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows, line = [], 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                rows.append(Row(line, [cell.strip() for cell in cells]))
            if len(rows) == limit:
                break
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, line {line}: {error}. Is a quotation mark left open?") from None
    return rows


def _find_layout(path: Path, text: str, finder: ImageFinder) -> _Layout:
    """The delimiter and the column that give the most names of images."""
    columns: dict[_Layout, list[str]] = {}
    for delimiter in _DELIMITERS:
        for row in _rows(path, text, delimiter, _SAMPLE_ROWS):
            for column, cell in enumerate(row.cells):
                columns.setdefault(_Layout(delimiter, column), []).append(cell)

    tests: list[Callable[[str], object]] = [finder.exact, finder.matches]
    for is_found in tests:
        counts = {own: sum(bool(is_found(c)) for c in set(cells)) for own, cells in columns.items()}
        # A column of row numbers can pass for the names 1.jpg, 2.jpg, so the heading comes first.
        ranks = {own: (_is_headed(columns[own]), count) for own, count in counts.items() if count}
        if ranks:
            best, *rivals = (own for own in ranks if ranks[own] == max(ranks.values()))
            for rival in rivals:
                if rival.delimiter == best.delimiter and _differ(columns[best], columns[rival]):
                    raise UserError(
                        f"{path}: columns {best.image_column + 1} and {rival.image_column + 1} "
                        "could both name the images. Title only the right one `image`."
                    )
            return best
    raise UserError(
        f"No cell of {path} names an image in {finder.folder} or below it. Write rows such as "
        "`photo1.jpg,cat`, or set data.images to the folder that the names start from."
    )


def _is_headed(cells: Sequence[str]) -> bool:
    return any(_IMAGE_HEADING.fullmatch(class_key(cell)) for cell in cells[:5])


def _differ(one: Sequence[str], two: Sequence[str]) -> bool:
    """Not so for a column of file names and one of their paths."""
    return any(Path(a).stem != Path(b).stem for a, b in zip(one[1:], two[1:], strict=False))


def _find_header(rows: list[Row], column: int, finder: ImageFinder) -> tuple[Row | None, int]:
    """The title row, if there is one, and the index of the first row of data."""
    for index, row in enumerate(rows[:5]):
        if _is_headed([row.cell(column)]):
            return row, index + 1
    first = next(i for i, row in enumerate(rows) if _names_an_image(row.cell(column), finder))
    below = {cell for row in rows[first:] for cell in row.cells if cell}
    while first and below & set(rows[first - 1].cells):  # it has a tag, and its image is missing
        first -= 1
    header = next((row for row in reversed(rows[:first]) if any(row.cells[1:])), None)
    return header, rows.index(header) + 1 if header else first


def _names_an_image(cell: str, finder: ImageFinder) -> bool:
    return cell.lower().endswith(PHOTO_SUFFIXES) or bool(finder.exact(cell) or finder.matches(cell))


def _id(file: Path, folder: Path) -> str:
    return composed((file.relative_to(folder) if file.is_relative_to(folder) else file).as_posix())


def _marked_for_testing(
    path: Path, header: Row | None, rows: list[Row]
) -> tuple[list[Row], Problem]:
    headings = enumerate(header.cells if header else ())
    column = next((index for index, name in headings if class_key(name) in SPLIT_HEADINGS), None)
    marks = [] if column is None else [(row, class_key(row.cell(column))) for row in rows]
    unknown = [
        f"{path}, line {row.line}: {mark}" for row, mark in marks if mark and not split_role(mark)
    ]
    problem = Problem("These rows name an unknown split", unknown, "Write train or test.")
    return [row for row, mark in marks if split_role(mark) == "test"], problem


def _unlisted_note(path: Path, listed: set[Path]) -> list[str]:
    folders = sorted({file.parent for file in listed})
    beside = [own / name for own in folders for name in visible_files(own, PHOTO_SUFFIXES, 0)]
    unlisted = [file for file in beside if file not in listed]
    return [
        f"{len(unlisted)} images beside the others, such as {first}, have no row in {path.name} "
        "and are not used. A row without tags makes one a negative example."
        for first in unlisted[:1]
    ]
