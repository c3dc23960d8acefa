"""Which columns of a table hold tags, and what its cells mean."""

import re
from pathlib import Path
from typing import NamedTuple

from wsod.data.split import Problem
from wsod.data.text import NO_TAG, class_key, split_role, tidied
from wsod.errors import UserError

SPLIT_HEADINGS = ("split", "subset")

_TAG_HEADING = re.compile(r"(tag|label|class|classe|categor(y|ie)|keyword)s?([ _]?(name|\d+)s?)?")
_ASIDE_HEADING = re.compile(r"(note|comment|date|time|source|url|width|height|id|index|row)s?")
_YES = ("1", "1.0", "true", "yes", "y", "x")
_NO = ("", "0", "0.0", "-1", "false", "no", "n")


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


class _Column(NamedTuple):
    heading: str
    cells: list[str]  # one for each row

    @property
    def holds_flags(self) -> bool:
        """Mostly 0 and 1, so that a slip among them is named and does not change its kind."""
        given = [cell.lower() for cell in self.cells if cell]
        return sum(cell in _YES + _NO for cell in given) > len(given) / 2

    @property
    def holds_numbers(self) -> bool:
        return all(re.fullmatch(r"[-\d.]*", cell) for cell in self.cells)

    def is_headed(self, pattern: re.Pattern[str]) -> bool:
        return bool(pattern.fullmatch(class_key(self.heading)))


def row_tags(
    path: Path, header: Row | None, rows: list[Row], image_column: int
) -> tuple[list[list[str]], list[Problem], list[str]]:
    """Each row's tags, the problems, and notes on how the table was understood."""
    width = max(len(row.cells) for row in rows)
    headings = [tidied(header.cell(index)) if header else "" for index in range(width)]
    columns = [
        _Column(heading, [row.cell(index) for row in rows])
        for index, heading in enumerate(headings)
        if index != image_column
        and class_key(heading) not in SPLIT_HEADINGS
        and not (index == 0 and header and not heading)  # pandas' row numbers
        and any(row.cell(index) for row in rows)
    ]
    titled = [column for column in columns if column.heading]
    untitled = [column for column in columns if not column.heading]
    used, by_flags = _tag_columns(path, titled) if header else (_bare(path, untitled), False)
    # Tags with unquoted commas between them spill past the last title.
    if header and not by_flags and (not used or used[-1].heading == [*filter(None, headings)][-1]):
        used, untitled = used + untitled, []

    tags: list[list[str]] = [[] for _ in rows]
    unclear = []
    for column in used + (untitled if header else []):
        for row, own, cell in zip(rows, tags, column.cells, strict=True):
            place = f"{path}, line {row.line}"
            if cell and column not in used:
                unclear.append(f"{place} has more cells than titles")
            elif by_flags and cell.lower() not in _YES + _NO:
                unclear.append(f"{place}, column {column.heading}: {cell}")
            elif re.search(r"\n.*\.[a-zA-Z]{3,4}[,;\t]", cell):  # it has swallowed the next rows
                unclear.append(f"{place} leaves a quotation mark open")
            else:
                own += [column.heading] * (cell.lower() in _YES) if by_flags else _cell_tags(cell)

    tags, notes = (tags, []) if by_flags else _split_at_spaces(tags)
    if unused := [column.heading for column in titled if column not in used]:
        notes.append(f"These columns of {path.name} are not read as tags: {', '.join(unused)}.")
    advice = "Write 0 or 1 under a class's title, and quote a cell that holds the delimiter."
    return tags, [Problem("These cells are unclear", unclear, advice)], notes


def _tag_columns(path: Path, titled: list[_Column]) -> tuple[list[_Column], bool]:
    """The columns to read, and whether each is a class's 0 and 1."""
    named = [column for column in titled if column.is_headed(_TAG_HEADING)]
    in_words = [column for column in named if not (column.holds_numbers or column.holds_flags)]
    used = in_words or named or [own for own in titled if not own.is_headed(_ASIDE_HEADING)]
    by_flags = bool(used) and all(column.holds_flags for column in used)
    if by_flags and len(named) == 1:
        if all(cell.lower() in _YES + _NO for cell in used[0].cells):
            raise UserError(
                f"{path}: 0 and 1 under {used[0].heading} could be two classes, or one and its "
                "absence. Write the classes' names, or title the column with the one class's."
            )
        return used, False  # classes by number, of which 0 and 1 are the commonest
    numbered = all(column.heading[-1].isdigit() for column in used)  # tag 1, tag 2
    if len(used) > 1 and not by_flags and not (named and numbered):
        raise UserError(
            f"{path}: which of the columns {', '.join(column.heading for column in used)} holds "
            "the tags? Title only that one `tags`, or keep only columns of 0 and 1."
        )
    return used, by_flags


def _bare(path: Path, columns: list[_Column]) -> list[_Column]:
    """Without a title row every column holds tags, so none may look like something else."""
    for column in columns:
        roles = {split_role(cell) for cell in column.cells}
        is_binary = all(cell.lower() in _YES + _NO for cell in column.cells)
        if is_binary or (len(columns) > 1 and (column.holds_numbers or None not in roles)):
            example = next(filter(None, column.cells))
            raise UserError(f"{path} has no title row to say what cells such as {example} mean.")
    return columns


def _cell_tags(cell: str) -> list[str]:
    """Also of a list as Python or numpy prints it: ['cat', 'dog']."""
    inside = cell[1:-1] if cell[:1] + cell[-1:] in ("[]", "{}", "()") else cell
    parts = (tidied(part).strip("'\"") for part in re.split(r"[;,|\n]|' '", inside))
    return [part for part in parts if part and class_key(part) not in NO_TAG]


def _split_at_spaces(tags: list[list[str]]) -> tuple[list[list[str]], list[str]]:
    """`cat dog` is two tags if both also stand alone. `traffic light` is one."""
    names = {name for own in tags for name in own}
    keys = {class_key(name) for name in names}
    several = {name for name in names if " " in name and set(class_key(name).split()) <= keys}
    split = [[tag for n in own for tag in (n.split() if n in several else [n])] for own in tags]
    note = (
        f"Read as several tags, since each word is also a tag alone: {', '.join(sorted(several))}. "
        "To keep one whole, join its words with _."
    )
    return split, [note] if several else []
