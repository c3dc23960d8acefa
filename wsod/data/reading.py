"""Any kind of data set, by its path."""

from pathlib import Path

from wsod.data.split import Split
from wsod.data.voc import VocSplit
from wsod.data.voc_layout import WHERE_TO_GET_DATA, find_folder, is_voc, split_names
from wsod.errors import UserError


def read_data(
    root: Path, split: str | None, year: int | None = None, images: Path | None = None
) -> Split:
    """The list `split` of a VOC folder that has lists. Of any other, or for None, all the images.

    `images` is the folder that the file names in a CSV or a COCO JSON start from.
    """
    root = Path(root).expanduser()
    if is_voc(root):
        return VocSplit(root, split if split_names(find_folder(root, year)) else None, year)
    # The other readers are imported here, so that `wsod evaluate` on VOC starts sooner.
    if root.is_dir():
        from wsod.data.class_folders import read_class_folders

        return read_class_folders(root)
    if not root.exists():
        raise UserError(f"No data: {root} does not exist. {WHERE_TO_GET_DATA}")
    if root.suffix.lower() == ".json":
        from wsod.data.coco import read_coco

        return read_coco(root, images)
    if root.suffix.lower() in (".csv", ".tsv", ".txt"):
        from wsod.data.tag_table import read_tag_table

        return read_tag_table(root, images)
    raise UserError(f"{root} is neither a CSV of tags nor a COCO JSON. Save it as .csv or .json.")


def read_all(root: Path, year: int | None = None, images: Path | None = None) -> list[Split]:
    """Each list of a VOC folder that has lists, or else the one split of all the images."""
    names = split_names(find_folder(root, year)) if is_voc(root) else []
    return [read_data(root, name, year, images) for name in names or ["all"]]
