import json

import literal_voc
import numpy as np
import pytest

from wsod.data.dataset import TrueBoxes
from wsod.evaluation import Detections, Metrics, average_precision, corloc

BOX, FAR = (0, 0, 10, 10), (50, 50, 60, 60)


def columns(rows):
    table = np.array([(*row[:3], *row[3]) for row in rows], dtype=np.float32).reshape(-1, 7)
    return table[:, 0].astype(int), table[:, 1].astype(int), table[:, 2], table[:, 3:]


def detected(*rows):
    """From rows of (image, label, score, box)."""
    return Detections(*columns(rows))


def annotated(*rows):
    """From rows of (image, label, difficult, box)."""
    image, label, difficult, box = columns(rows)
    return TrueBoxes(image, label, box, difficult.astype(bool))


@pytest.mark.parametrize("seed", range(10))
def test_random_scenes_match_the_literal_oracle(seed):
    rng = np.random.default_rng(seed)

    def box():
        return (*rng.integers(0, 4, 2).tolist(), *rng.integers(5, 10, 2).tolist())

    # Class 0 has no detections and class 3 no objects. Scores and overlaps often tie.
    objects = [(rng.integers(8), rng.integers(3), rng.random() < 0.25, box()) for _ in range(40)]
    found = [(rng.integers(9), rng.integers(1, 4), rng.integers(30), box()) for _ in range(150)]
    by_class = [
        [[(i, value, b) for i, c, value, b in rows if c == label] for rows in (found, objects)]
        for label in range(4)
    ]
    for eleven_points in (True, False):
        np.testing.assert_allclose(
            average_precision(detected(*found), annotated(*objects), 4, eleven_points),
            [literal_voc.average_precision(*pair, eleven_points) for pair in by_class],
        )
    np.testing.assert_allclose(
        corloc(detected(*found), annotated(*objects), 4),
        [literal_voc.corloc(*pair) for pair in by_class],
    )


def test_a_duplicate_is_a_miss_and_a_difficult_object_neither_hit_nor_miss():
    truth = annotated((0, 0, False, BOX), (1, 0, False, BOX), (1, 0, True, FAR))
    found = detected((1, 0, 9, FAR), (0, 0, 8, BOX), (0, 0, 7, BOX), (1, 0, 6, BOX))
    assert average_precision(found, truth, 1, False) == pytest.approx([(1 + 2 / 3) / 2])
    assert average_precision(found, truth, 1, True) == pytest.approx([(6 + 5 * 2 / 3) / 11])


@pytest.mark.parametrize(("box", "expected"), [((0, 0, 10, 20), 0), ((0, 0, 10, 19.9), 1)])
def test_overlap_must_exceed_one_half(box, expected):
    found, truth = detected((0, 0, 1, box)), annotated((0, 0, False, BOX))
    assert average_precision(found, truth, 1, True) == [expected]
    assert corloc(found, truth, 1) == [expected]


def test_a_recall_of_exactly_three_tenths_misses_its_level_as_in_published_evaluators():
    truth = annotated(*((image, 0, False, BOX) for image in range(10)))
    found = detected(*((image, 0, 1, BOX) for image in range(3)))
    assert average_precision(found, truth, 1, True) == pytest.approx([3 / 11])


def test_corloc_takes_the_top_box_and_counts_difficult_objects():
    truth = annotated((0, 0, True, BOX), (1, 0, False, BOX), (2, 0, False, BOX))
    found = detected((0, 0, 1, BOX), (1, 0, 1, BOX), (1, 0, 2, FAR), (3, 0, 1, BOX))
    assert corloc(found, truth, 1) == pytest.approx([1 / 3])


def test_no_detections_score_zero_and_no_objects_nan():
    nothing, truth = Detections.concatenate([]), annotated((0, 0, False, BOX))
    np.testing.assert_equal(average_precision(nothing, truth, 2, True), [0, np.nan])
    np.testing.assert_equal(corloc(nothing, truth, 2), [0, np.nan])
    np.testing.assert_equal(corloc(detected((0, 0, 1, BOX)), annotated(), 1), [np.nan])


def test_metrics_leave_out_classes_without_objects_and_what_was_not_measured():
    metrics = Metrics.of(["cat", "dog", "sheep"], np.array([0.125, np.nan, 0.5]), None)
    assert json.loads(metrics.to_json()) == {
        "map": 31.25,
        "corloc": None,
        "ap": {"cat": 12.5, "sheep": 50},
        "corloc_by_class": None,
    }
    assert metrics.table().splitlines() == [
        "class      AP  CorLoc",
        "cat     12.50       -",
        "dog         -       -",
        "sheep   50.00       -",
        "mean    31.25       -",
    ]
