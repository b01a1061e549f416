"""A stand-in network whose answers are known: it reports each white cell of 8 x 8 pixels."""

import dataclasses
import types

import jax.numpy as jnp
import numpy as np

from rotdet import Detector
from rotdet.compilation import use_compilation_cache
from rotdet.detectors.head_output import HeadOutput
from rotdet.images.pixels import Levels
from rotdet.images.tiling import Sizing

FITTED = Sizing(256, 1.0, (256, 256), 12)


@dataclasses.dataclass
class CellFinder:
    proposals: int | None = None  # With a number, only that many cells are looked at.
    compiled: list = dataclasses.field(default_factory=list)  # Each batch's shape on one device.

    def for_crowds(self):
        return self if self.proposals is None else CellFinder()

    def apply(self, variables, images):
        self.compiled.append(images.shape)
        brightness = images.astype(np.float32)[:, 4::8, 4::8, 0]
        y, x = 8 * np.indices(brightness.shape[1:]).reshape(2, -1) + 4
        boxes = np.stack(np.broadcast_arrays(x, y, 6, 4, 0), axis=-1).astype(np.float32)
        logits = (brightness.reshape(len(images), -1, 1) - variables["grey"]) / 32
        anchors = jnp.broadcast_to(boxes, (len(images), *boxes.shape))[:, : self.proposals]
        as_they_are = types.SimpleNamespace(decode=lambda outputs, anchors: anchors)
        return [HeadOutput(logits[:, : self.proposals], anchors, anchors, as_they_are, None)]


def cell_detector(sizing=FITTED, proposals=None, network=None, **options):
    use_compilation_cache()
    network = network or CellFinder(proposals)
    run = types.SimpleNamespace(
        classes=["cell"], sizing=sizing, levels=Levels(), nms_iou=0.3, network=lambda _: network
    )
    run.class_nms = {}
    run.settings = types.SimpleNamespace(model=types.SimpleNamespace(options=options))
    run.for_sharing = lambda: types.SimpleNamespace(as_json=str)
    return Detector(run, {"grey": np.float32(128)}, 0.5)


def painted(count, width=256, height=256):
    """An image whose first `count` cells are white."""
    cells = np.arange(width * height // 64).reshape(height // 8, -1) < count
    return np.kron(cells, np.full((8, 8), 255)).astype(np.uint8)[..., None].repeat(3, axis=2)
