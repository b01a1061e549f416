"""Rotated RetinaNet with the KLD loss in its published form. docs/training.md explains each key.

python launch.py --config configs/retinanet.py --workdir runs/kld --config.data.path=DATA
"""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder


def get_config() -> ConfigDict:
    # A placeholder is chosen from the data, the backbone or the loss, unless it is set.
    config = ConfigDict()
    config.seed = 0
    config.data = dict(
        path="",
        format=placeholder(str),
        train_split=placeholder(str),
        image_size=placeholder(int),
        resize="auto",
        scale=1.0,
        crop_size=placeholder(int),
        bands=(),
        balance=False,
        validation_fraction=0.1,
        validation_megapixels=32.0,
        cache=placeholder(str),
    )
    config.augment = dict(
        flip="both",
        rotate_probability=0.5,
        rotate_degrees=180.0,
        rotate_step=0.0,
        grey_probability=0.0,
        keep_colour="",
        zoom=(0.8, 1.25),
        brightness=0.2,
        overhang=0.0,
        plain_finish=0.0,
    )
    config.model = dict(
        name="retinanet",
        size=placeholder(str),
        backbone="resnet50",
        stages=4,
        weights=placeholder(str),
        frozen_norms=placeholder(bool),
        frozen_stages=placeholder(int),
        width=placeholder(int),
        tower_depth=placeholder(int),
        tower_norm=placeholder(bool),
        min_level=3,
        max_level=placeholder(int),
        anchor_size=placeholder(float),
        anchor_scales=3,
        anchor_ratios=placeholder(tuple),
        anchor_angles=(),
        nms_iou=0.1,
        dtype=placeholder(str),
    )
    config.loss = dict(
        name="kld",
        function=placeholder(object),
        weight=placeholder(float),
        square_weight=0.0,
        iou_weight=0.0,
        box_code="deltas",
        direction=placeholder(str),
        f=placeholder(str),
        tau=placeholder(float),
        form=placeholder(str),
        convention=placeholder(str),
        beta=placeholder(float),
        bins=placeholder(int),
        window=placeholder(str),
        radius=placeholder(float),
        code=placeholder(str),
        angle_aware=placeholder(bool),
        angle_weight=placeholder(float),
    )
    config.train = dict(
        steps=placeholder(int),
        images=placeholder(int),
        minutes=placeholder(float),
        batch_size=placeholder(int),
        accumulate=1,
        init=placeholder(str),
        optimiser="muon",
        learning_rate=placeholder(float),
        rate_per_image=False,
        backbone_rate=placeholder(float),
        momentum=0.9,
        weight_decay=0.05,
        clip_norm=10.0,
        warmup=0.05,
        schedule="cosine",
        average=0.0,
        checkpoint_every=placeholder(int),
        log_every=10,
        validations=3,
        profile=(),
    )
    return config.lock()
