"""The whole method, in steps: each round of the latent SVM, and then part suppression."""

import tempfile
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from wsod.method_settings import SlsvmSettings
from wsod.slsvm import latent
from wsod.slsvm.correlation import image_labels, with_correlated_negatives
from wsod.slsvm.features import Regions, StoredBags
from wsod.slsvm.parts import suppress_parts


def total_steps(settings: SlsvmSettings) -> int:
    return settings.rounds + bool(settings.parts)


def fit(
    settings: SlsvmSettings, regions: Regions, steps: range, model: Tensor | None
) -> Iterator[tuple[Tensor, float | None]]:
    """After each step, the model and the value of Eq. 3, if it applies. `model` is the one before.

    The first round starts from zero, where all of an image's regions count alike.
    """
    config, labels = regions.batches.config, image_labels(regions.batches.data)
    if model is None:
        model = torch.zeros(len(regions.mean) + 1, labels.shape[1])
    model = model.to(regions.device)

    if rounds := range(steps.start, min(steps.stop, settings.rounds)):
        random = np.random.default_rng(config.seed)
        chosen = with_correlated_negatives(labels, random) if settings.correlation else labels
        signs = torch.from_numpy(chosen).to(model)
        with tempfile.TemporaryFile(dir=config.output_dir) as file:
            problem = StoredBags(regions, file), signs, settings.loss_weight
            for _ in rounds:
                model = latent.improve(model, *problem, settings.solver_steps)
                yield model, float(latent.objective(model, *problem))
    if settings.parts and settings.rounds in steps:
        signs = torch.from_numpy(labels).to(model)
        yield suppress_parts(model, regions, signs, settings.parts), None
