"""Boxes that lie around or inside others, for labels that give only the box around an object."""

import numpy as np
from jaxtyping import Float

from rotdet.arrays import Array, as_floats, columns
from rotdet.geometry.boxes import to_le90
from rotdet.geometry.overlap import iou

# How far a corner lies along the short side, from the outer box itself to nearly its diagonal.
_PLACES = np.tile(np.geomspace(1, 0.015, 64), 2)
_MIRRORS = np.repeat([1, -1], 64)
# A network's errors of angle average out, but a box that is too thick would confirm itself.
_ANGLE_WEIGHT = 2


def around(boxes: Float[Array, "*#batch 5"], angles: Float[Array, "*#batch"]) -> Array:
    """The smallest boxes at these angles that hold `boxes`."""
    xp, boxes, angles = as_floats(boxes, angles)
    cx, cy, w, h, theta = columns(boxes, 5)
    cos, sin = xp.abs(xp.cos(theta - angles)), xp.abs(xp.sin(theta - angles))
    return xp.stack(xp.broadcast_arrays(cx, cy, w * cos + h * sin, w * sin + h * cos, angles), -1)


def inscribed(outer: Float[Array, "*batch 5"]) -> Float[Array, "*batch 128 5"]:
    """An even choice of the boxes that touch all four sides of each `outer`, which comes first."""
    xp, outer = as_floats(outer)
    cx, cy, w, h, theta = columns(to_le90(outer)[..., None, :], 5)
    # Its corners are +-(w / 2, y) and +-(x, h / 2), all equally far from the centre.
    y = h * xp.asarray(0.5 - _PLACES, outer.dtype)
    x = xp.sqrt((w - h) * (w + h) / 4 + y**2)
    sides = xp.hypot(w / 2 + x, h / 2 + y), xp.hypot(w / 2 - x, h / 2 - y)
    turn = xp.asarray(_MIRRORS, outer.dtype) * xp.arctan2(h / 2 + y, w / 2 + x)
    return to_le90(xp.stack(xp.broadcast_arrays(cx, cy, *sides, theta + turn), axis=-1))


def merit(outer: Array, boxes: Array, scores: Array) -> Float[Array, "*batch"]:
    """Greatest for the predicted box that is most likely to be of the object in `outer`."""
    return scores * iou(outer, around(boxes, outer[..., 4])) ** 4


def most_like(choices: Float[Array, "*batch n 5"], boxes: Float[Array, "*batch 5"]) -> Array:
    """The one of its `choices` that is nearest to each box in shape and, above all, in angle."""
    xp, choices, boxes = as_floats(choices, boxes)
    place, shape = xp.zeros_like(choices[..., :2]), xp.asarray([0, 0, 1, 1, 1], choices.dtype)
    own = to_le90(boxes)[..., None, :] * shape
    turned = xp.concatenate([place, place + own[..., 2:4], choices[..., 4:]], axis=-1)
    best = (iou(choices * shape, own) * iou(turned, own) ** _ANGLE_WEIGHT).argmax(axis=-1)
    return xp.take_along_axis(choices, best[..., None, None], axis=-2)[..., 0, :]
