"""Pure functions of rotated boxes.

A box is `(cx, cy, w, h, theta)` in pixels with y down; theta is the direction of the `w`
edge, in radians from +x towards +y. JAX arrays give JAX arrays, under jit, vmap and grad.
NumPy arrays and lists give NumPy arrays, and float64 stays float64.
"""

from rotdet.geometry.boxes import bounds, to_corners, to_gaussian, to_le90, wrap_angle
from rotdet.geometry.conventions import CONVENTIONS, from_convention, to_convention
from rotdet.geometry.fronts import facing, headings
from rotdet.geometry.overlap import intersection, iou
from rotdet.geometry.pairwise import pairwise_iou
from rotdet.geometry.polygons import from_points, order_corners, signed_area
from rotdet.geometry.quad_overlap import quad_intersection, quad_iou
from rotdet.geometry.scene_suppression import scene_nms
from rotdet.geometry.suppression import nms

__all__ = [
    "CONVENTIONS",
    "bounds",
    "facing",
    "from_convention",
    "from_points",
    "headings",
    "intersection",
    "iou",
    "nms",
    "order_corners",
    "pairwise_iou",
    "quad_intersection",
    "quad_iou",
    "scene_nms",
    "signed_area",
    "to_convention",
    "to_corners",
    "to_gaussian",
    "to_le90",
    "wrap_angle",
]
