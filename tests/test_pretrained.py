import os

import pytest
import torch
import torch.nn.functional as F
import torchvision
from safetensors.torch import save_file

from wsod.config_files import load_config
from wsod.errors import UserError
from wsod.models import Network
from wsod.models.pretrained import load_pretrained


@pytest.fixture(scope="module")
def vgg16():
    with torch.device("meta"):
        model = torchvision.models.vgg16()
    torch.manual_seed(0)
    for parameter in model.to_empty(device="cpu").parameters():
        bound = (6 / parameter[0].numel()) ** 0.5 if parameter.ndim > 1 else 0.1
        parameter.detach().uniform_(-bound, bound)
    return model.eval()


def loaded(weights, normalisation="null", device="cpu"):
    overrides = [f"model.weights={weights}", f"model.normalisation={normalisation}"]
    config = load_config("voc07/slv_vgg16", overrides)
    with torch.device(device):
        network = Network(config, 2)
    load_pretrained(network, config.model)
    return network


@pytest.mark.parametrize("kind", ["timm", "caffe"])
@torch.no_grad()
def test_computes_what_the_original_does_once_dilated(tmp_path, vgg16, kind):
    image = torch.randint(256, (1, 56, 56, 3), dtype=torch.uint8)
    state = vgg16.state_dict()
    if kind == "caffe":
        torch.save(state, path := tmp_path / "vgg16_caffe.pth")
        network = loaded(path, "caffe")
        features = image.flip(3) - torch.tensor([102.9801, 115.9465, 122.7717])
    else:
        for old, new, side in [(0, 1, 7), (3, 2, 1)]:
            weight = state.pop(f"classifier.{old}.weight").view(4096, -1, side, side)
            state[f"pre_logits.fc{new}.weight"] = weight
            state[f"pre_logits.fc{new}.bias"] = state.pop(f"classifier.{old}.bias")
        save_file(state, path := tmp_path / "model.safetensors")
        network = loaded(path, "torchvision")
        mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
        features = (image / 255 - mean) / deviation
    path.unlink()

    features = vgg16.features[:23](features.permute(0, 3, 1, 2))  # up to pool4
    for conv in vgg16.features[24:30:2]:
        features = F.conv2d(features, conv.weight, conv.bias, padding=2, dilation=2).relu()
    expected = vgg16.classifier[:5](features.flatten(1))
    assert (
        network.roi_head.describe(network.body([image])[0]) - expected
    ).norm() < 1e-4 * expected.norm()


class RunsCode:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return os.mkdir, (self.marker,)


def test_bad_files_say_what_is_wrong(tmp_path):
    path = tmp_path / "weights.pth"

    def fails(message, normalisation="torchvision"):
        with pytest.raises(UserError, match=message):
            loaded(path, normalisation, device="meta")

    fails("no weights file")
    torch.save({"features.0.weight": torch.zeros(3)}, path)
    fails("model.normalisation=caffe", normalisation="null")
    fails("is not VGG16")
    path.write_bytes(path.read_bytes()[:100])
    fails("damaged")
    torch.save(RunsCode(str(tmp_path / "ran")), path)
    fails("more than plain tensors")
    assert not (tmp_path / "ran").exists()


def test_a_failed_download_says_how_to_work_offline(monkeypatch):
    def offline(*_):
        raise ConnectionError("no route")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(UserError, match=r"(?s)no route.*model\.weights=FILE"):
        loaded("pretrained", device="meta")
