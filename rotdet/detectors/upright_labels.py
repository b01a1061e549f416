"""Rotated targets for labels that give only the box around an object.

An object's box touches all four sides of such a label, as in H2RBox-v2 (arXiv:2304.04403). Many
boxes do, and the target is the one most like what the network already predicts. Labels turn with
their images, so the network cannot tell how a label lies. The one prediction that fits them all
is then the object's own box, and no second view of the image is needed.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rotdet import geometry
from rotdet.detectors.head_output import Batch, HeadOutput
from rotdet.detectors.object_blocks import fold_objects
from rotdet.detectors.quality import mean_box, votes
from rotdet.geometry.inscribed import inscribed, merit, most_like

_VOTERS = 5


def _in_view(boxes: Float[Array, "*batch 5"], size: Float[Array, " 2"]) -> Array:
    """Boxes shortened along their axes to a crop, as `cut_objects` does to rotated labels."""
    centre, length = boxes[..., :2], boxes[..., 2]
    axis = jnp.stack([jnp.cos(boxes[..., 4]), jnp.sin(boxes[..., 4])], axis=-1)
    crossings = jnp.stack([-centre, size - centre]) / jnp.where(jnp.abs(axis) < 1e-9, 1e-9, axis)
    start = jnp.maximum(crossings.min(axis=0).max(axis=-1), -length / 2)
    stop = jnp.minimum(crossings.max(axis=0).min(axis=-1), length / 2)
    centre += axis * (start + stop)[..., None] / 2
    shown = jnp.concatenate([centre, (stop - start)[..., None], boxes[..., 3:]], axis=-1)
    return jnp.where((stop - start > 1.2 * boxes[..., 3])[..., None], shown, boxes)


def _targets(objects: Batch, boxes: Array, scores: Array) -> Float[Array, "objects 5"]:
    """For one image, from its predicted boxes and their scores for each class."""
    size = jnp.array(objects["image"].shape[1::-1], boxes.dtype)
    open_to_choice = objects["upright"] & objects["present"] & ~objects["ignore"]

    def visit(rows: Array, targets: Array) -> Array:
        labels = objects["boxes"][rows]
        merits = merit(labels[:, None], boxes, scores.T[objects["labels"][rows]])
        voters = boxes[jax.lax.top_k(merits, min(_VOTERS, len(boxes)))[1]]
        predicted = mean_box(voters, votes(voters, jnp.zeros(voters.shape[:2])))
        chosen = most_like(_in_view(inscribed(labels), size), predicted)
        return targets.at[rows].set(jnp.where(open_to_choice[rows, None], chosen, labels))

    return fold_objects(visit, jnp.asarray(objects["boxes"]), open_to_choice, len(boxes))


def with_rotated_targets(batch: Batch, heads: Sequence[HeadOutput]) -> Batch:
    """The batch with a rotated box in place of each upright label. No gradient flows into them."""
    boxes = jnp.concatenate([head.boxes() for head in heads], axis=1)
    scores = jnp.concatenate([head.scores() for head in heads], axis=1)
    targets = jax.vmap(_targets)(batch, boxes, jax.lax.stop_gradient(scores))
    upright = batch["upright"][..., None, None]
    corners = jnp.where(upright, geometry.to_corners(targets), batch["corners"])
    return {**batch, "boxes": targets, "corners": corners}
