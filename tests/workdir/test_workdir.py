import dataclasses
import json
import shlex
import shutil

import huggingface_hub
import numpy as np
import pytest

import rotdet
from rotdet import InputError
from rotdet.workdir import Workdir, open_model
from rotdet.workdir.card import doubt, model_card
from tests.support import write_tree


@pytest.fixture
def run(trained, tmp_path):
    ignored = shutil.ignore_patterns("scenes", "tensorboard")
    return shutil.copytree(trained, tmp_path / "run", ignore=ignored)


def train_again(trained, run, *settings):
    settings = [f"data.path={trained / 'scenes'}", "train.steps=500", *settings]
    return rotdet.train(rotdet.load_config("demo", settings), run)


def edit_record(run, change):
    record = json.loads((run / "run.json").read_text())
    change(record)
    (run / "run.json").write_text(json.dumps(record))


@pytest.mark.parametrize("kept", ["model.safetensors", "best.safetensors"])
def test_a_trained_model_is_never_replaced_by_a_fresh_run(trained, run, kept):
    for step in run.glob("checkpoints/[0-9]*"):
        shutil.rmtree(step)
    next(path for path in run.glob("*.safetensors") if path.name != kept).unlink()
    before = [(run / name).read_bytes() for name in (kept, "metrics.jsonl")]
    with pytest.raises(InputError, match="holds a trained model, but no checkpoint"):
        train_again(trained, run)
    assert [(run / name).read_bytes() for name in (kept, "metrics.jsonl")] == before


def test_a_deleted_model_is_written_again(trained, run):
    (run / "model.safetensors").unlink()
    train_again(trained, run)
    np.testing.assert_equal(vars(open_model(run)[1]), vars(open_model(trained)[1]))


def test_a_model_file_describes_itself_and_names_no_path(trained, run, tmp_path):
    edit_record(run, lambda record: record.update(classes=["x", "y", "z"]))
    alone = shutil.copy(run / "model.safetensors", tmp_path / "ships.safetensors")
    assert open_model(run)[0].classes == open_model(alone)[0].classes == ["boat", "court", "truck"]
    assert trained.name.encode() + b"/" not in alone.read_bytes()
    with pytest.raises(InputError, match=r"is not the model that run\.json describes"):
        train_again(trained, run)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda record: record.pop("sizing"), "it lacks 'sizing'"),
        (lambda record: record["settings"]["model"].pop("width"), "it lacks 'model.width'"),
        (lambda record: record["settings"]["model"].update(width="wide"), "needs a whole number"),
        (lambda record: record.update(settings=3), "not the record of a run"),
        (lambda record: record.update(format_version=99), "Upgrade rotdet"),
    ],
)
def test_a_damaged_record_is_named(run, change, message):
    edit_record(run, change)
    with pytest.raises(InputError, match=rf"run\.json: .*{message}"):
        Workdir(run).read_run()


def test_only_what_a_command_sets_can_make_it_another_run(trained, run):
    train_again(trained, run, "train.log_every=7", "data.resize=auto", "loss.tau=1")
    for setting in ("loss.tau=2", "seed=1", "train.minutes=3"):
        with pytest.raises(InputError, match=rf"a different run \({setting.partition('=')[0]} was"):
            train_again(trained, run, setting)
    with pytest.raises(InputError, match=r"model\.name was 'retinanet', now 'anchor_free'"):
        rotdet.train(rotdet.load_config("default", [f"data.path={trained / 'scenes'}"]), run)


def test_training_images_are_known_by_their_content(trained, tmp_path):
    files = {f"{name}.txt": "1 1 9 1 9 9 1 9 boat" for name in ("renamed", "train0001")}
    files["renamed.png"] = (trained / "scenes/train/images/train0000.png").read_bytes()
    files["train0001.png"] = (trained / "scenes/test/images/test0000.png").read_bytes()
    dataset = rotdet.read_dataset(write_tree(tmp_path, files))
    assert [sample.name for sample in open_model(trained)[0].trained_on(dataset)] == ["renamed"]


def test_runs_are_compared_by_their_settings_and_over_their_seeds(run, tmp_path, cli):
    folders = []
    for seed, tau, score in ((0, 1, 0.4), (1, 1, 0.6), (0, 2, 0.3)):
        folders.append(folder := tmp_path / f"{seed}-{tau}")
        rows = [{"step": 9, "loss": 2}, {"step": 9, "validation": {"AP50:95": score}}]
        write_tree(folder, {"metrics.jsonl": "".join(json.dumps(row) + "\n" for row in rows)})
        record = json.loads((run / "run.json").read_text())
        record["settings"]["seed"], record["settings"]["loss"]["tau"] = seed, tau
        (folder / "run.json").write_text(json.dumps(record))
    status, table, _ = cli("compare", *folders, "--plot", tmp_path / "curves.png")
    rows = [row.split() for row in table.splitlines()[1:] if row]
    assert status == 0 and (tmp_path / "curves.png").stat().st_size
    assert rows[0] == ["loss.tau", "1", "2"] and rows[2][2:] == ["50.0", "+-", "14.1", "30.0"]


def scored(*validations):
    return [{"step": s, "validation": {"AP50": a, "AP50:95": b}} for s, a, b in validations]


def test_the_command_on_the_model_card_is_the_runs_own(trained, run, cli, monkeypatch):
    record = dataclasses.replace(open_model(run)[0], classes=["<b>a|b\n# c"])
    assert r"\<b\>a\|b \# c" in model_card(record, scored((9, 1, 1)))
    card = model_card(Workdir(run).read_run(), Workdir(run).read_metrics())
    assert (
        "boat, court, truck" in card and "200 training images" in card and str(trained) not in card
    )
    words = shlex.split(card[card.index("rotdet train") :].replace("\\\n", ""))
    monkeypatch.chdir(run.parent)
    shutil.copytree(trained / "scenes", "scenes")
    assert "This run has already finished" in cli(*words[1:])[2]


@pytest.mark.parametrize(
    ("validations", "expected"),
    [
        ([(600, 0.8, 0.45), (900, 0.9, 0.52)], ""),
        ([(600, 0.6, 0.3), (900, 0.9, 0.52)], "still rising fast, from 30.0 to 52.0"),
        ([(900, 0.4, 0.2)], "AP50 is only 40.0"),
        ([(200, 1, 0.9)], "only 200 steps"),
    ],
)
def test_a_model_that_has_not_converged_is_told_by_its_metrics(trained, validations, expected):
    reason = doubt(Workdir(trained).read_run(), scored(*validations))
    assert expected in reason and bool(reason) == bool(expected)


def test_a_model_on_the_hub_is_the_latest_or_else_the_cached_one(trained, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError

    published = {("owner/ships", "model.safetensors"): trained / "model.safetensors"}
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: "outdated")
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", lambda *_, **__: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *key: published[key])
    assert open_model("hf:owner/ships")[1].step == 500
    cached = {key: str(path) for key, path in published.items()}
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", offline)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *key: cached.get(key))
    assert open_model("hf:owner/ships")[1].step == 500
    with pytest.raises(InputError, match="of owner/other from the Hugging Face hub"):
        open_model("hf:owner/other")
