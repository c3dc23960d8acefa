"""A frozen backbone, which sees each image once: its features are kept on disk."""

import copy
import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from wsod.config import Config
from wsod.data.images import Picture, image_size
from wsod.data.sources import ImageSource
from wsod.data.store import ArrayStore, cache_folder
from wsod.data.views import FeatureMaps, resized, view_size
from wsod.engine import ranks
from wsod.engine.device import one_thread_each, pick_device, pick_dtype
from wsod.errors import UserError
from wsod.models import Network
from wsod.models.imported_body import ImportedBody
from wsod.models.layers import cast_products
from wsod.models.network import autocast
from wsod.proposals.store import ProposalStore

STORE_FORMAT = 1


def image_source(
    paths: Sequence[Path], config: Config, network: Network, scales: Sequence[int]
) -> ImageSource:
    """Makes what the cache lacks of the images' proposals and, if frozen, their features."""
    proposals = _made_together(ProposalStore(config.cache_dir, config.proposals).files_for, paths)
    if not config.model.frozen:
        return ImageSource(paths, proposals, least_side=max(scales))
    backbone = FrozenBackbone(network.body, config)
    features = {
        scale: _made_together(partial(backbone.files_for, scale=scale), paths) for scale in scales
    }
    return ImageSource(paths, proposals, features, network.body.stride)


def _made_together(
    files_for: Callable[[Sequence[Path]], list[Path]], paths: Sequence[Path]
) -> list[Path]:
    """Each process makes its share first. On a disk of its own, it then makes the rest too."""
    if ranks.count() > 1:
        with suppress(UserError):  # raised again below, by all of them and for all images
            files_for([paths[index] for index in ranks.share(len(paths))])
        ranks.wait()
    return files_for(paths)


class FrozenBackbone:
    def __init__(self, body: Any, config: Config) -> None:
        self.body, self.config, self.device = body, config, pick_device(config)
        self.dtype = pick_dtype(config, self.device)
        self.views = config.views.model_copy(update={"size_step": body.stride})  # whole cells
        self.cast_body = copy.deepcopy(body).to(self.device, memory_format=torch.channels_last)
        cast_products(self.cast_body, self.dtype)

    def __call__(self, image: np.ndarray | Path, scales: Sequence[int]) -> FeatureMaps:
        """The same values that the cache would hold."""
        maps = {scale: self.cells(image, scale) for scale in scales}
        shape = image_size(image) if isinstance(image, Path) else (image.shape[0], image.shape[1])
        return FeatureMaps(maps, self.body.stride, shape)

    def cells(self, image: np.ndarray | Path, scale: int) -> np.ndarray:
        """RGB pixels or a file -> float16 [H / stride, W / stride, channels]"""
        picture = Picture.of(image, scale)
        pixels = resized(picture.pixels, view_size(*picture.shape, scale, self.views))
        with torch.inference_mode(), autocast(self.device, self.dtype):
            (maps,) = self.cast_body([torch.from_numpy(pixels).to(self.device)[None]], self.dtype)
            cells = maps[0].permute(1, 2, 0).half().contiguous()
        if not cells.abs().max().isfinite():
            raise UserError("the backbone's features do not fit float16. Check model.weights")
        return cells.cpu().numpy()

    def files_for(self, images: Sequence[Path], scale: int) -> list[Path]:
        views, precision = self.views, str(self.dtype).removeprefix("torch.")
        name = self.config.model.backbone_name.removeprefix("timm/").replace(":", ".")
        folder = cache_folder(self.config.cache_dir).joinpath(
            f"features-v{STORE_FORMAT}",
            f"{name}-{self._weights_digest}",
            f"{views.scale_side}{scale}-max{views.max_side}-{precision}",
        )
        height, width = view_size(3, 4, scale, views)
        typical_bytes = height * width // self.body.stride**2 * self.body.channels * 2
        store = ArrayStore("features", folder, partial(self.cells, scale=scale), typical_bytes)
        with one_thread_each(len(images)):
            return store.files_for(images)

    @cached_property
    def _weights_digest(self) -> str:
        identity = self.body.identity() if isinstance(self.body, ImportedBody) else ""
        digest = hashlib.sha256(identity.encode())
        for values in self.body.state_dict().values():
            digest.update(values.cpu().contiguous().numpy())
        return digest.hexdigest()[:16]
