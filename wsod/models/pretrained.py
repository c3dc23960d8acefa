"""The backbone's pretrained weights, from Hugging Face or from a file."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from wsod.errors import UserError
from wsod.model_settings import ModelSettings
from wsod.models.network import Network
from wsod.models.roi_heads import FcHead

VGG16 = "timm/vgg16.tv_in1k"
CONVS = [f"features.{index}" for index in (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28)]
TIMM_FC = ["pre_logits.fc1", "pre_logits.fc2"]
TORCHVISION_FC = ["classifier.0", "classifier.3"]


def load_pretrained(network: Network, settings: ModelSettings) -> None:
    """Fill the backbone from `settings.weights`."""
    if settings.weights is None:
        return
    if settings.backbone == "vgg_tiny":
        raise UserError("vgg_tiny has no pretrained weights: set model.weights=null")
    path = None if settings.weights == "pretrained" else Path(settings.weights).expanduser()
    if path and not path.is_file():
        raise UserError(
            f"no weights file {path}. Set model.weights to a file or, to download, to pretrained"
        )
    if settings.backbone == "vgg16":
        _load_vgg16(network, settings, path)
    elif isinstance(settings.backbone, str):
        _load_timm(network, settings, path)
    elif path:  # a user's backbone fetches its own pretrained weights
        _fill(network.body.model, _read(path), f"{path} is not {settings.backbone_name}")


def _load_timm(network: Network, settings: ModelSettings, path: Path | None) -> None:
    from wsod.models.timm_body import create_timm_model

    model = network.body.model
    if path is None:
        if not (repository := model.pretrained_cfg.get("hf_hub_id")):
            raise UserError(f"timm has no weights for {settings.backbone}: set model.weights")
        with _downloading(repository, "model.weights=FILE"):
            tensors = create_timm_model(settings.backbone_name, pretrained=True).state_dict()
    else:
        tensors = _read(path)
    _fill(model, tensors, f"{path} is not {settings.backbone} as timm names it")


def _fill(model: nn.Module, tensors: dict[str, Tensor], complaint: str) -> None:
    for name, values in model.state_dict().items():  # the file's classifier is of no use
        if name in tensors and tensors[name].shape == values.shape:
            values.copy_(tensors[name])
        elif not name.endswith("num_batches_tracked"):
            raise UserError(f"{complaint}: {name} is missing or has the wrong size")


def _load_vgg16(network: Network, settings: ModelSettings, path: Path | None) -> None:
    """In timm's or torchvision's naming. fc6 and fc7 load too, if the RoI head has their shape."""
    if path is None:
        from huggingface_hub import hf_hub_download

        if settings.normalisation == "caffe":
            raise UserError("model.normalisation=caffe needs a file of such weights: model.weights")
        with _downloading(VGG16, "model.weights=FILE model.normalisation=torchvision"):
            path = Path(hf_hub_download(VGG16, "model.safetensors"))
    elif settings.normalisation is None:
        raise UserError(
            f"say which pixels {path} was trained on, since the file does not: "
            "model.normalisation=torchvision (timm's too) or model.normalisation=caffe"
        )
    tensors = _read(path)
    fc_names = TIMM_FC if f"{TIMM_FC[0]}.weight" in tensors else TORCHVISION_FC
    layers = dict(zip(CONVS, network.body.convs, strict=True))
    if isinstance(network.roi_head, FcHead) and network.roi_head.fc6.weight.shape == (
        4096,
        7 * 7 * 512,
    ):
        layers |= {fc_names[0]: network.roi_head.fc6, fc_names[1]: network.roi_head.fc7}

    for name, layer in layers.items():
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


@contextmanager
def _downloading(repository: str, offline_settings: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # what a failed download raises depends on the HTTP library
        reason = str(error).strip().partition("\n")[0]
        raise UserError(
            f"could not download {repository}: {reason}\nWithout a network, copy "
            f"model.safetensors from https://huggingface.co/{repository} and set {offline_settings}"
        ) from None


def _read(path: Path) -> dict[str, Tensor]:
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, KeyError):
        raise UserError(f"{path} is damaged, or holds more than plain tensors") from None
