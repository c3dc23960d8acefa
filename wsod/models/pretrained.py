"""ImageNet weights for VGG16, from Hugging Face or from a file."""

import pickle
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from wsod.config import PRETRAINED_VGG16, ModelSettings
from wsod.errors import UserError
from wsod.models.network import Network

CONVS = [f"features.{index}" for index in (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28)]
TIMM_FC = ["pre_logits.fc1", "pre_logits.fc2"]
TORCHVISION_FC = ["classifier.0", "classifier.3"]


def load_pretrained(network: Network, settings: ModelSettings) -> None:
    """Fill the body, fc6 and fc7 from `settings.weights`, in timm's or torchvision's naming."""
    if settings.weights is None:
        return
    if settings.backbone != "vgg16":
        raise UserError(f"{settings.backbone} has no pretrained weights: set model.weights=null")
    path = _locate(settings.weights, settings.normalisation)
    tensors = _read(path)
    fc_names = TIMM_FC if f"{TIMM_FC[0]}.weight" in tensors else TORCHVISION_FC
    layers = [*network.body.convs, network.roi_head.fc6, network.roi_head.fc7]

    for name, layer in zip(CONVS + fc_names, layers, strict=True):
        for kind, parameter in layer.named_parameters():
            key = f"{name}.{kind}"
            if key not in tensors or tensors[key].numel() != parameter.numel():
                raise UserError(
                    f"{path} is not VGG16 as timm or torchvision names it: "
                    f"{key} is missing or has the wrong size"
                )
            values = tensors[key]
            if key == f"{CONVS[0]}.weight" and settings.normalisation == "caffe":
                values = values.flip(1)  # from BGR to RGB
            if key == f"{fc_names[0]}.weight":
                values = values.reshape(4096, 512, 7, 7).permute(0, 2, 3, 1)  # channels last
            parameter.detach().copy_(values.reshape(parameter.shape))


def _locate(weights: str, normalisation: str | None) -> Path:
    path = Path(weights).expanduser()
    if path.is_file():
        if normalisation is None:
            raise UserError(
                f"say which pixels {path} was trained on, since the file does not: "
                "model.normalisation=torchvision (timm's too) or model.normalisation=caffe"
            )
        return path
    if path.is_absolute() or path.suffix in (".pth", ".pt", ".bin", ".safetensors"):
        raise UserError(
            f"no weights file {path}. Set model.weights to a file, or to {PRETRAINED_VGG16} "
            "to download them"
        )

    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(weights, "model.safetensors"))
    except Exception as error:  # what a failed download raises depends on the HTTP library
        raise UserError(
            f"could not download {weights}: {str(error).strip().splitlines()[0]}\n"
            f"Without a network, copy model.safetensors from https://huggingface.co/"
            f"{PRETRAINED_VGG16} and set model.weights=FILE model.normalisation=torchvision"
        ) from None


def _read(path: Path) -> dict[str, Tensor]:
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, KeyError):
        raise UserError(f"{path} is damaged, or holds more than plain tensors") from None
