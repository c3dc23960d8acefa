"""The parts of a training step, and a whole one, each on a small and a large input."""

from collections.abc import Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torchvision.ops import roi_pool

from benchmarks import plain
from benchmarks.timing import Row, side_by_side
from benchmarks.workloads import Workload, one_image
from wsod.engine.objective import label_stages, total_loss
from wsod.engine.trainer import Trainer
from wsod.labelling import Voting
from wsod.models import Network
from wsod.ops import roi_max_pool
from wsod.structures import Outputs, StageOutputs


def pcl(work: Workload) -> Iterator[Row]:
    """Three heads' labels and losses, with the losses' gradients."""
    config = work.config(method="pcl")

    def row(proposals: int, tags: int) -> Row:
        batch = one_image(688, 516, proposals, tags).to(work.device)
        logits = (2 * torch.randn(4, 1, proposals, 21)).to(work.device)
        wsddn = logits[0, ..., :20].softmax(dim=1) * logits[0, ..., 1:].softmax(dim=2)
        log_probs = logits[1:].log_softmax(dim=3).requires_grad_()

        def ours() -> None:
            outputs = Outputs(wsddn, {"refine": StageOutputs(log_probs, None)})
            labels = label_stages(config, batch, outputs)
            total_loss(config, batch, outputs, labels, 1)[0].backward()

        def theirs() -> None:
            teachers = [wsddn[0], *log_probs[:2, 0].detach().exp()]
            losses = [
                plain.pcl_loss(batch.boxes[0], teacher, own, list(range(tags)))
                for teacher, own in zip(teachers, log_probs[:, 0], strict=True)
            ]
            torch.stack(losses).sum().backward()

        fast, slow = side_by_side(ours, theirs)
        size = f"{proposals} boxes, {tags} tags"
        return Row("PCL labels and loss", size, fast, "numpy and scipy", slow)

    yield from (row(*size) for size in [(400, 1), (2000, 2), (4000, 6)])


def voting(work: Workload) -> Iterator[Row]:
    for width, height, proposals in [(380, 285, 200), (1200, 900, 2000)]:
        batch = one_image(width, height, proposals).to(work.device)
        scores = torch.rand(1, 2, proposals).to(work.device)
        fast, slow = side_by_side(
            partial(Voting(), batch, scores),
            partial(plain.voted_boxes, batch.boxes[0], scores[0], (height, width)),
        )
        size = f"{width}x{height}, {proposals} voters, 2 tags"
        yield Row("SLV scores to boxes", size, fast, "slice-adds and OpenCV", slow)


def pooling(work: Workload) -> Iterator[Row]:
    """Forward and backward in float32, each side with the memory layout that it prefers."""

    def row(width: int, height: int, proposals: int) -> Row:
        rois = F.pad(one_image(width * 8, height * 8, proposals).boxes[0], (1, 0)).to(work.device)
        maps = torch.randn(1, 512, height, width, device=work.device)
        upstream = torch.randn(proposals, 512, 7, 7, device=work.device)
        maps_last, upstream_last = (
            tensor.contiguous(memory_format=torch.channels_last) for tensor in (maps, upstream)
        )
        maps.requires_grad_(), maps_last.requires_grad_()
        fast, slow = side_by_side(
            lambda: roi_max_pool(maps_last, rois, 7, 1 / 8).backward(upstream_last),
            lambda: roi_pool(maps, rois, 7, 1 / 8).backward(upstream),
        )
        size = f"512x{height}x{width}, {proposals} boxes"
        return Row("RoI pooling", size, fast, "torchvision", slow)

    yield from (row(*size) for size in [(36, 27, 200), (115, 86, 2000)])


def update(work: Workload) -> Iterator[Row]:
    """VGG16 with SLV on one image, the optimiser included."""
    in_float32 = work.config("precision=float32")
    config = work.config() if work.device.type == "cuda" else in_float32
    ours = Trainer(config, Network(config, 20), work.device, 1)
    theirs = Trainer(in_float32, plain.PlainNetwork(config, 20), work.device, 1)
    for width, height, proposals in [(224, 160, 175), (688, 516, 1753)]:
        batch = one_image(width, height, proposals)
        fast, slow = side_by_side(partial(ours.update, batch, 9), partial(theirs.update, batch, 9))
        size = f"{width}x{height}, {proposals} boxes"
        yield Row("VGG16 update", size, fast, "plain float32", slow)
