import shutil

import pytest

from wsod.config import Config
from wsod.config_files import SHIPPED, config_yaml, load_config
from wsod.errors import UserError
from wsod.labelling import TopBox
from wsod.method_settings import Ramp
from wsod.settings import flatten


def slv(*overrides):
    return load_config("voc07/slv_vgg16", overrides)


def differences(one, two):
    one, two = (flatten(load_config(name).model_dump()) for name in (one, two))
    return {key for key in one | two if one.get(key) != two.get(key)}


def test_shipped_configs_differ_only_where_the_methods_do():
    for method in ("wsddn", "oicr", "pcl", "slv"):
        assert differences(f"voc07/{method}_vgg16", f"voc12/{method}_vgg16") == {"data.year"}
        changed = differences("voc07/wsddn_vgg16", f"voc07/{method}_vgg16")
        assert all(key.startswith("stages.") for key in changed)
    changed = differences("voc07/pcl_vgg16", "voc07/slv_vgg16")
    assert changed and all(key.startswith("stages.slv.") for key in changed)


def test_overrides_take_the_type_of_their_setting():
    config = slv(
        *("train.lr=1e-3", "test.scales=[480, 600]", "test.flip=false", "model.weights=null"),
        *("data.train_split=007", "data.classes=[no, 1.10]", "data.root=my photos: #1=best"),
    )
    assert (config.train.lr, config.test.scales, config.test.flip) == (1e-3, (480, 600), False)
    assert (config.data.train_split, config.data.classes) == ("007", ("no", "1.10"))
    assert config.data.root.is_absolute() and config.data.root.name == "my photos: #1=best"
    assert config.model.weights is None


def test_stages_can_be_changed_and_dropped():
    assert list(slv().stages) == ["refine", "slv"]
    assert slv("stages.slv=null") == load_config("voc07/pcl_vgg16")
    assert slv("stages.slv.labeller.method=top_box").stages["slv"].labeller == TopBox()
    assert slv("stages.slv.ramp={end: 0.8}").stages["slv"].ramp == Ramp(end=0.8)
    assert (
        not slv("stages.slv.labeller.class_thresholds={}").stages["slv"].labeller.class_thresholds
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_inherits_from_a_neighbour_and_from_a_shipped_config(tmp_path, encoding):
    (tmp_path / "lab.yaml").write_text("base: voc07/slv_vgg16\ntrain: {lr: 2e-3, epochs: 3}\n")
    (tmp_path / "mine.yaml").write_bytes(
        "base: lab.yaml\r\ntrain:\r\n  lr: 1e-4\r\n".encode(encoding)
    )
    assert load_config(tmp_path / "mine.yaml") == slv("train.lr=1e-4", "train.epochs=3")


def test_empty_headings_change_nothing_and_dotted_keys_work(tmp_path):
    text = "base: voc07/slv_vgg16\ntest:\nstages:\n  slv:\n    # regress: no\ntrain.lr: 1e-3\n"
    (tmp_path / "mine.yaml").write_text(text)
    assert load_config(tmp_path / "mine.yaml") == slv("train.lr=1e-3")


def test_a_shipped_config_can_be_copied_away(tmp_path):
    assert load_config(shutil.copy(SHIPPED / "voc07/slv_vgg16.yaml", tmp_path)) == slv()


def test_the_saved_config_loads_as_it_was(tmp_path):
    config = slv("data.classes=['null', '007', é]", "train.max_steps=7")
    (tmp_path / "saved.yaml").write_text(config_yaml(config), encoding="utf-8")
    assert load_config(tmp_path / "saved.yaml") == config


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("train.max_step", "train.max_steps"),
        ("max_steps", "train.max_steps"),
        ("trian.lr", "train.lr"),
        ("data.rot", "data.root"),
        ("outputdir", "output_dir"),
        ("stages.slv.ramp.hieght", "stages.slv.ramp.height"),
        ("model.roi_head.widht", "model.roi_head.width"),
        ("patches.topshare", "patches.top_share"),
        ("stages.slv.labeller.treshold", "stages.slv.labeller.threshold"),
    ],
)
def test_an_unknown_key_suggests_the_nearest(typed, meant):
    with pytest.raises(UserError, match=f"unknown setting .* Did you mean {meant}\\?"):
        slv(f"{typed}=1")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.lr=-1", "train.lr: .*greater than 0"),
        ("train.lr=nan", "train.lr: .*finite"),
        ("train.scales=[]", "train.scales"),
        ("train.scales=[480", "not valid YAML"),
        ("train.lr", "expected key=value"),
        ("model.weights=", "expected key=value"),
        ("train.scales=480,576", "square brackets"),
        ("stages.SLV=null", "no stage SLV.*refine, slv"),
        ("stages.svl.ramp.end=1", "no stage svl"),
        ("device=gpu", "device"),
        ("stages.slv.ramp.start=0.9", "before its start"),
        ("stages.refine.loss=null", "needs regress"),
        ("stages.slv.labeller.method=vote", "voting"),
        ("model.frozen_blocks=-1", "^model.frozen_blocks: give a number from 0, or all"),
        ("model.roi_head={method: grid, lines: [1, 0]}", "^model.roi_head.lines: give two or more"),
        ("stages.refine.labeller.method=patch_maps", "^the patch_maps labeller needs"),
        ("cell_votes={}", "^cell_votes learn from a patch_maps labeller"),
    ],
)
def test_bad_values_are_named(override, message):
    with pytest.raises(UserError, match=message):
        slv(override)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("base: bad.yaml", "its own base"),
        ("base: nowhere.yaml", "no config nowhere.yaml, the base of .*bad.yaml.*voc07/slv_vgg16"),
        ("train: {lr: 1}\ntrain: {epochs: 1}", "train is set twice"),
        ("model:\n  weights:", "no value for model.weights"),
        ("- 1", "key: value"),
        ("seed: !!python/object/apply:os.getpid []", "not valid YAML"),
    ],
)
def test_bad_files_are_refused(tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        load_config(tmp_path / "bad.yaml")


@pytest.mark.parametrize(
    ("shape", "quarter_way"),
    [("linear", 0.25), ("quadratic", 0.0625), ("cosine", 0.1464466), ("step", 0)],
)
def test_ramp(shape, quarter_way):
    ramp = Ramp(shape=shape, start=0.2, end=0.6, height=2)
    weights = [ramp.weight(progress) for progress in (0, 0.2, 0.3, 0.6, 1)]
    assert weights == pytest.approx([0, 0, 2 * quarter_way, 2, 2])
    assert Ramp().weight(0) == 1


def test_the_manual_names_every_setting(request):
    manual = (request.config.rootpath / "docs/settings.md").read_text(encoding="utf-8")
    keys = flatten(slv().model_dump()) | flatten(load_config("voc07/slv_dinov2s").model_dump())
    keys |= flatten(load_config("voc07/slsvm_cp").model_dump())
    keys |= flatten(load_config("voc07/mist_vgg16", ["model.roi_head.drop_block={}"]).model_dump())
    names = {key.rpartition(".")[2] for key in keys} | set(Config.model_fields)
    assert not {
        name for name in names - {"person", "body", "fc6", "fc7"} if f"{name}`" not in manual
    }
