"""mmrotate's side of mmrotate_parity.py and mmrotate_speed.py, run in its own environment.

mmrotate_side.py answer FOLDER CASE...
mmrotate_side.py predict CHECKPOINT CONFIG IMAGES OUT MIN_SCORE
"""

import functools
import json
import logging
import os
import sys
import warnings
from pathlib import Path
from typing import Any

import cv2
import mmcv
import numpy as np
import torch
from mmrotate_cases import CASES, CROP, SEEDED_VIEW, VIEW, Case
from peers import import_mmrotate

os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"  # It loads only what it has saved itself.
warnings.simplefilter("ignore")
logging.disable(logging.INFO)
torch.set_num_threads(len(os.sched_getaffinity(0)))
OLD = mmcv.__version__.startswith("1.")  # mmrotate 0.3 goes with mmcv 1.
if OLD:
    import mmrotate
    from mmcv import Config
    from mmcv.runner import save_checkpoint
    from mmdet.core import AnchorGenerator

    AnchorGenerator.grid_priors.__defaults__ = torch.float32, "cpu"  # Its training assumes CUDA.
else:
    mmrotate = import_mmrotate()
    from mmengine import Config

from mmdet.apis import inference_detector, init_detector  # noqa: E402

CANDIDATES = 300  # Each image's cut-off lets this many into NMS.
PERIOD = 251  # Of seeded weights.


def sort_vertices(vertices: Any, mask: Any, counts: Any) -> Any:
    """mmcv's IoU loss orders a polygon's vertices in CUDA only. This gives the same indices."""
    angles = torch.atan2(vertices[..., 1], vertices[..., 0]).masked_fill(~mask, 9)
    order, place, counts = angles.argsort(dim=-1)[..., :9], torch.arange(9), counts[..., None]
    unused = 8 + (~mask[..., 8:]).int().argmax(dim=-1, keepdim=True)  # It lies at the origin.
    closed = torch.where(place == counts, order[..., :1], order)
    return torch.where((place > counts) | (counts < 3), unused, closed)


def heads_in(model: Any) -> list[Any]:
    """The heads of a model, or of its config."""
    firsts = [getattr(model, key, None) for key in ("bbox_head", "bbox_head_init")]
    keys = "bbox_head_refine", "refine_heads", "refine_head"
    return [h for h in firsts if h] + [h for key in keys for h in getattr(model, key, ())]


def configured(case: Case, classes: list[str], folder: Path, view: int) -> Any:
    """One of mmrotate's own configs, for our data and at the case's size."""
    config = Config.fromfile(f"{mmrotate.__path__[0]}/.mim/configs/{case.config}")
    model, angle_key = config.model, "angle_range" if OLD else "angle_version"
    model.backbone.init_cfg = None
    if "depth" in model.backbone and not case.losses:
        model.backbone.frozen_stages = 4  # For speed.
    if case.width:
        model.neck.out_channels = case.width
        if "depth" in model.backbone:
            model.backbone.depth, model.neck.in_channels = 18, [64, 128, 256, 512]
        for refinement in model.get("frm_cfgs", ()):
            refinement.in_channels = case.width
    for head in heads_in(model):
        head.num_classes = len(classes)
        head.bbox_coder.update({angle_key: case.convention, **case.coder})
        if "angle_version" in head.anchor_generator:
            head.anchor_generator.angle_version = case.convention
        if head.get("assign_by_circumhbbox", OLD):
            head.assign_by_circumhbbox = case.convention
        if case.width:
            head.in_channels = head.feat_channels = case.width
            head.get("frm_cfg", {}).update(feat_channels=case.width)
    if OLD:
        config.data.test.pipeline[1].img_scale = view, view
        config.data.test.pipeline[1].transforms[1].update(case.colours)
        return config
    model.data_preprocessor.update(case.colours)
    loader = config.train_dataloader
    for dataset, side in ((config.test_dataloader.dataset, view), (loader.dataset, CROP)):
        dataset.metainfo = {"classes": classes}
        dataset.pipeline = [step for step in dataset.pipeline if step.type != "RandomRotate"]
        for step in dataset.pipeline:
            step.update({key: (side, side) for key in ("scale", "size") if key in step})
    loader.update(batch_size=2, num_workers=0, persistent_workers=False)
    loader.dataset.update(
        data_root=str(folder), ann_file="train/", data_prefix={"img_path": "train/"}
    )
    config.update(val_cfg=None, val_dataloader=None, val_evaluator=None, param_scheduler=None)
    config.optim_wrapper.optimizer = {"type": "AdamW", "lr": case.rate, "weight_decay": 0.05}
    config.train_cfg = {"type": "IterBasedTrainLoop", "max_iters": case.steps}
    config.default_hooks.checkpoint.update(interval=-1, save_last=False, max_keep_ckpts=-1)
    config.update(work_dir=str(folder / "logs"), log_level="ERROR", randomness={"seed": 0})
    return config


def read_example(path: Path, classes: list[str]) -> tuple[np.ndarray, np.ndarray, Any]:
    """BGR pixels, quadrilaterals and labels."""
    rows = [line.split() for line in path.with_suffix(".txt").read_text().splitlines()]
    quads = np.array([row[:8] for row in rows], np.float32)
    return cv2.imread(str(path)), quads, torch.tensor([classes.index(row[8]) for row in rows])


def normalised(config: Any, images: list[np.ndarray]) -> Any:
    step = config.data.test.pipeline[1].transforms[1]
    given = np.array(step.mean), np.array(step.std), step.to_rgb
    pixels = torch.tensor(np.stack([mmcv.imnormalize(x, *given) for x in images]))
    return pixels.permute(0, 3, 1, 2).contiguous()  # R3Det's compiled sampling assumes so.


def give_a_start(model: Any) -> None:
    """ImageNet's weights for a ResNet, and for RTMDet first boxes that are more than points."""
    from safetensors.numpy import load_file

    if not hasattr(backbone := model.backbone, "depth"):
        for layer in model.bbox_head.rtm_reg:
            torch.nn.init.constant_(layer.bias, 0.5 if model.bbox_head.exp_on_reg else 1.5)
    else:
        weights = load_file(os.environ[f"RESNET{backbone.depth}"])
        backbone.load_state_dict({k: torch.tensor(v) for k, v in weights.items()}, strict=False)


def train_in_0(config: Any, case: Case, classes: list[str], folder: Path) -> Any:
    from mmrotate.core import poly2obb_np

    torch.manual_seed(0)
    model = mmrotate.models.build_detector(config.model.copy())
    model.init_weights()
    if case.steps > 1:
        give_a_start(model)
    optimiser, paths = (
        torch.optim.AdamW(model.parameters(), case.rate),
        sorted(folder.glob("train/*.png")),
    )
    model.train()
    for step in range(case.steps):
        pair = [read_example(paths[(2 * step + i) % len(paths)], classes) for i in range(2)]
        images, quads, labels = zip(*pair, strict=True)
        boxes = [
            torch.tensor([poly2obb_np(q, case.convention) for q in own]).float() for own in quads
        ]
        metas = [{"img_shape": x.shape, "pad_shape": x.shape} for x in images]
        losses = model.forward_train(normalised(config, images), metas, boxes, list(labels))
        optimiser.zero_grad()
        model._parse_losses(losses)[0].backward()
        optimiser.step()
    return model


def seed_weights(model: Any, run: Any) -> None:
    """Weights that repeat, and so compress to almost nothing, with each layer's output near 1."""
    table = torch.tensor(np.random.default_rng(0).normal(size=PERIOD), dtype=torch.float32)
    for number, (name, value) in enumerate(model.state_dict().items()):
        if value.is_floating_point():
            drawn = (table - table.mean())[(torch.arange(value.numel()) + 7 * number) % PERIOD]
            is_factor = value.ndim == 1 and name.endswith(("weight", "var"))
            value.copy_((1 + drawn.abs() / 4 if is_factor else drawn / 4).view_as(value))
            value += 1.0 * ("rtm_reg" in name and value.ndim == 1)  # Most boxes then exist.
    done = set()

    def rescale(name: str, layer: Any, given: Any, output: Any) -> Any:
        if layer not in done:
            done.add(layer)
            wanted = 0.25 if name.endswith("retina_reg") else 1
            layer.weight *= 2 ** torch.log2(wanted / (output - output.mean()).std()).round()
        return layer.forward(*given)

    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.register_forward_hook(lambda *given, name=name: rescale(name, *given))
    with torch.no_grad():
        run()


def make(name: str, folder: Path, classes: list[str], seeded: bool) -> None:
    """Trains a case briefly, and saves it as mmrotate does."""
    case = CASES[name]._replace(steps=1) if seeded else CASES[name]
    config = configured(case, classes, folder, SEEDED_VIEW if seeded else VIEW)
    path = folder / f"{name}.pth"
    if seeded:
        config.custom_hooks = []  # A moving average would double the file.
    text = config.pretty_text
    if OLD:
        model = train_in_0(config, case, classes, folder)
    else:
        from mmengine.runner import Runner

        runner = Runner.from_cfg(config)
        model = runner.model
        if not seeded:
            own = model.init_weights
            model.init_weights = lambda: (own(), give_a_start(model))
        runner.train()
    if seeded:
        image = cv2.imread(str(folder / "test/0.png"))
        seed_weights(model.eval(), lambda: raw_outputs(model, config, image))
    if OLD:
        save_checkpoint(model, str(path), meta={"config": text, "CLASSES": tuple(classes)})
        # As its publish_model.py does, which the published checkpoints went through.
        torch.save(torch.load(path), path, _use_new_zipfile_serialization=False)
    else:
        runner.cfg.work_dir = runner.cfg.train_dataloader.dataset.data_root = "."
        runner.message_hub.update_info("cfg", "")
        runner.save_checkpoint(str(folder), path.name, save_optimizer=not seeded, by_epoch=False)
    path.with_suffix(".py").write_text(text)


def raw_outputs(model: Any, config: Any, image: np.ndarray) -> dict[str, np.ndarray]:
    """Each head's outputs as (cells, channels), with the levels one after another."""
    found, image = {}, mmcv.impad_to_multiple(image, 32)

    def keep(number: int, head: Any, maps: Any) -> Any:
        outputs = type(head).forward(head, maps)
        for name, levels in zip(("logits", "boxes", "angles"), outputs, strict=False):
            found[f"{name}{number}"] = torch.cat([x[0].flatten(1).T for x in levels]).numpy()
        return outputs

    for number, head in enumerate(heads_in(model)):
        head.forward = functools.partial(keep, number, head)
    with torch.no_grad():
        if OLD:
            meta = {"img_shape": image.shape, "scale_factor": 1}
            model.simple_test(normalised(config, [image]), [meta])
        else:
            batch = {"inputs": [torch.tensor(image).permute(2, 0, 1)]}
            model(model.data_preprocessor(batch)["inputs"], mode="tensor")
    for head in heads_in(model):
        del head.forward
    return found


def detect(model: Any, path: Path) -> np.ndarray:
    """Rows of a box, its score and its label."""
    found = inference_detector(model, str(path))
    if OLD:
        return np.concatenate(
            [np.c_[rows, [label] * len(rows)] for label, rows in enumerate(found)]
        )
    found = found.pred_instances
    return np.c_[getattr(found.bboxes, "tensor", found.bboxes), found.scores, found.labels]


def training_step(model: Any, paths: list[Path], classes: list[str]) -> dict[str, np.ndarray]:
    """A batch, with its assignments and losses. It leaves the gradients in the model."""
    from mmdet.structures import DetDataSample
    from mmengine.structures import InstanceData
    from mmrotate.structures import QuadriBoxes

    batch: dict[str, Any] = {"inputs": [], "data_samples": []}
    found, matches = {}, []
    for number, path in enumerate(paths):
        image, quads, labels = read_example(path, classes)
        image = mmcv.impad_to_multiple(image, 32)
        boxes = QuadriBoxes(torch.tensor(quads)).convert_to("rbox")
        found[f"objects{number}"] = np.c_[boxes.tensor, labels]
        sample = DetDataSample(metainfo={"img_shape": image.shape[:2]})
        sample.gt_instances = InstanceData(bboxes=boxes, labels=labels)
        batch["inputs"].append(torch.tensor(image).permute(2, 0, 1))
        batch["data_samples"].append(sample)
    assigner = model.bbox_head.assigner

    def assign(*given: Any) -> Any:
        result = type(assigner).assign(assigner, *given)
        matches.append(result.gt_inds.numpy().copy())
        return result

    assigner.assign = assign
    batch = model.data_preprocessor(batch, True)
    assigner.match_low_quality = False
    with torch.no_grad():
        model(**batch, mode="loss")
    found["unforced_matches"], matches[:] = np.stack(matches), []
    assigner.match_low_quality = True
    total, parts = model.parse_losses(model(**batch, mode="loss"))
    total.backward()
    losses = [parts[key].item() for key in ("loss_cls", "loss_bbox")]
    return found | {"matches": np.stack(matches), "losses": np.array(losses)}


def answer(name: str, folder: Path, classes: list[str]) -> None:
    """What mmrotate makes of the saved checkpoint."""
    config = Config.fromfile(str(folder / f"{name}.py"))
    model = init_detector(config, str(folder / f"{name}.pth"), device="cpu")
    paths = sorted(folder.glob("test/*.png"))
    seeded, losses = name.startswith("seeded"), CASES[name].losses
    found = raw_outputs(model, config, cv2.imread(str(paths[0]))) if losses or not seeded else {}
    last = heads_in(model)[-1]

    def set_cut_off(maps: Any) -> Any:
        outputs = type(last).forward(last, maps)
        best = torch.cat([x.flatten() for x in outputs[0]]).topk(CANDIDATES + 1).values
        last.test_cfg["score_thr"] = best[-2:].mean().sigmoid().item()
        return outputs

    last.forward = set_cut_off
    for path in paths:
        found[f"found{path.stem}"] = detect(model, path)
        found[f"min_score{path.stem}"] = last.test_cfg["score_thr"]
    if losses:
        # Seeded cases stay as in prediction, so that their losses are those of the outputs above.
        batch = paths[:1] if seeded else sorted(folder.glob("train/*.png"))[-4:]
        found |= training_step(model if seeded else model.train(), batch, classes)
        for key, value in () if seeded else model.named_parameters():
            if value.grad is not None:
                found[f"gradient/{key}"] = value.grad.numpy()
    np.savez(folder / f"{name}.npz", **found)


def predict(checkpoint: str, config: str, images: str, out: str, min_score: str) -> None:
    """A folder from reading to writing."""
    options = {"model.test_cfg.score_thr": float(min_score)}
    model = init_detector(config, checkpoint, device="cpu", cfg_options=options)
    for path in sorted(Path(images).iterdir()):
        rows = detect(model, path).tolist()
        Path(out, f"{path.stem}.json").write_text(json.dumps(rows))


if __name__ == "__main__":
    job, *given = sys.argv[1:]
    if not OLD:
        sys.modules["mmcv.ops.diff_iou_rotated"].SortVertices.apply = sort_vertices
    if job == "predict":
        predict(*given)
    else:
        folder = Path(given[0])
        classes = (folder / "classes.txt").read_text().split()
        for name in given[1:]:
            if not (folder / f"{name}.pth").exists():
                make(name, folder, classes, seeded=name.startswith("seeded"))
            answer(name, folder, classes)
