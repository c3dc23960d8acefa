"""A labeller of one's own. From the checkout: wsod train examples/widest_box.yaml data.root=...

The top box is often a part, such as a face. This takes instead the largest proposal that holds the
top box and scores nearly as well.
"""

from torch import Tensor

from wsod.ops import take_boxes
from wsod.structures import Batch, PseudoBoxes


def widest_box(
    batch: Batch, scores: Tensor, min_share: float = 0.5, min_cover: float = 0.9
) -> PseudoBoxes:
    """`scores` [B, K, R] are the teacher's, for each image's K tags and R proposals.

    The other arguments come from the config. Shapes never depend on values, so a GPU never waits.
    """
    top_scores, top = scores.max(dim=2, keepdim=True)
    top_boxes = take_boxes(batch.boxes, top)  # [B, K, 1, 4]
    proposals = batch.boxes[:, None]  # [B, 1, R, 4]

    near = proposals[..., :2].maximum(top_boxes[..., :2])
    far = proposals[..., 2:].minimum(top_boxes[..., 2:])
    covered = (far - near).clamp(min=0).prod(dim=3) / area(top_boxes)

    good = (covered >= min_cover) & (scores >= min_share * top_scores) & batch.valid[:, None]
    widest = (area(proposals) * good).argmax(dim=2, keepdim=True)
    return PseudoBoxes(
        boxes=take_boxes(batch.boxes, widest),  # [B, K, M, 4], here with M = 1
        scores=top_scores,  # these weigh the losses
        valid=batch.tag_valid[..., None],
    )


def area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2:] - boxes[..., :2]).prod(dim=-1)
