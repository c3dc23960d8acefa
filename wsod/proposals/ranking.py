"""Pool the boxes of several hierarchies into one ranked list without near-duplicates."""

import numpy as np
from numba import njit


@njit(cache=True, nogil=True)
def distinct_boxes(boxes: np.ndarray, max_overlap: float, max_boxes: int) -> np.ndarray:
    """Indices of the boxes whose IoU with every earlier kept box is at most `max_overlap`."""
    kept = np.empty(len(boxes), np.int32)
    columns = np.empty((5, len(boxes)), np.float32)
    share = np.float32(max_overlap / (1 + max_overlap))
    count = 0
    for index in range(len(boxes)):
        x1, y1, x2, y2 = boxes[index, 0], boxes[index, 1], boxes[index, 2], boxes[index, 3]
        area = (x2 - x1) * (y2 - y1)
        close = False
        for other in range(count):
            width = max(min(x2, columns[2, other]) - max(x1, columns[0, other]), np.float32(0))
            height = min(y2, columns[3, other]) - max(y1, columns[1, other])
            close |= width * height > share * (area + columns[4, other])
        if not close:
            for row, value in enumerate((x1, y1, x2, y2, area)):
                columns[row, count] = value
            kept[count] = index
            count += 1
            if count == max_boxes:
                break
    return kept[:count]
