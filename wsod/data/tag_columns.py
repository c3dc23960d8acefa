"""Which columns of a table hold tags, and what its cells mean."""

import re
from pathlib import Path
from typing import NamedTuple

from wsod.data.split import Problem
from wsod.data.text import class_key, tidied
from wsod.errors import UserError

SPLIT_HEADINGS = ("split", "subset")

_TAG_HEADING = re.compile(r"(tag|label|class|classe|categor(y|ie)|keyword)s?([ _]?(name|\d+)s?)?")
_YES = ("1", "1.0", "true", "yes", "y", "x")
_NO = ("", "0", "0.0", "-1", "false", "no", "n")


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def row_tags(
    path: Path, header: Row | None, rows: list[Row], image_column: int
) -> tuple[list[list[str]], list[Problem], list[str]]:
    """Each row's tags, the problems, and notes on how the table was understood."""
    width = max(len(row.cells) for row in rows)
    headings = {column: tidied(header.cell(column)) if header else "" for column in range(width)}
    columns = [
        column
        for column, heading in headings.items()
        if column != image_column
        and class_key(heading) not in SPLIT_HEADINGS
        and not (column == 0 and header and not heading)  # pandas' row numbers
        and any(row.cell(column) for row in rows)
    ]
    named = [column for column in columns if _TAG_HEADING.fullmatch(class_key(headings[column]))]
    flags = [column for column in columns if _holds_flags(rows, column)]
    if flags and header is None and len(columns) > 1:
        raise UserError(
            f"{path} has columns of 0 and 1, but no title row that names their classes."
        )

    notes: list[str] = []
    # A lone column `label` of 0 and 1 holds class names; `class1` and `class2` of them do not.
    if header and flags and set(named) <= set(flags) and (len(flags) > 1 or not named):
        used = flags
        tags = [[headings[c] for c in used if row.cell(c).lower() in _YES] for row in rows]
        unclear = [
            f"{path}, line {row.line}, column {headings[column] or column + 1}: {row.cell(column)}"
            for row in rows
            for column in used
            if row.cell(column).lower() not in (_YES + _NO if headings[column] else _NO)
        ]
    else:
        titled = [column for column in columns if headings[column]]
        if not named and len(titled) > 1:
            raise UserError(
                f"{path}: which of the columns {', '.join(headings[c] for c in titled)} holds the "
                "tags? Give it the title `tags`."
            )
        # Tags with unquoted commas between them spill past the last title.
        used = (named or titled) + [column for column in columns if not headings[column]]
        tags = [[tag for column in used for tag in _cell_tags(row.cell(column))] for row in rows]
        tags, notes = _split_at_spaces(tags)
        unclear = [f"{path}, line {row.line}" for row in rows if _swallows_rows(row, used)]

    if unused := [headings[column] for column in columns if column not in used]:
        notes.append(f"These columns of {path.name} are not read as tags: {', '.join(unused)}.")
    advice = "Write 0 or 1 under a class's title, and close each quotation mark."
    return tags, [Problem("These cells are unclear", unclear, advice)], notes


def _holds_flags(rows: list[Row], column: int) -> bool:
    """Mostly 0 and 1, so that a slip among them is named and does not change the column's kind."""
    cells = [row.cell(column).lower() for row in rows if row.cell(column)]
    return sum(cell in _YES + _NO for cell in cells) > len(cells) / 2


def _cell_tags(cell: str) -> list[str]:
    """Also of a list as Python prints it: ['cat', 'dog']."""
    is_list = cell.startswith("[") and cell.endswith("]")
    parts = re.split(r"[;,|\n]", cell[1:-1] if is_list else cell)
    return [tag for part in parts if (tag := tidied(part.strip(" '\"") if is_list else part))]


def _swallows_rows(row: Row, columns: list[int]) -> bool:
    """An open quotation mark takes the next rows into its cell, file names and all."""
    return any(re.search(r"(?i)\n.*\.(jpe?g|png)\b", row.cell(column)) for column in columns)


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
