"""Box losses as pure functions: one value per box, with no weight and no reduction.

JAX arrays give JAX arrays. NumPy arrays and lists give NumPy arrays, and float64 stays float64.
"""

from rotdet.losses.angle_codes import csl, dcl
from rotdet.losses.classification import focal, quality_focal
from rotdet.losses.divergences import (
    bhattacharyya,
    js_divergence,
    kalman_overlap,
    kl_divergence,
    wasserstein_squared,
)
from rotdet.losses.gaussian import gwd, kfiou, kld, probiou, square_angle
from rotdet.losses.overlap import iou, iou_smooth_l1
from rotdet.losses.parameters import modulated, smooth_l1
from rotdet.losses.quads import modulated_quad, ril, smooth_l1_quad

__all__ = [
    "bhattacharyya",
    "csl",
    "dcl",
    "focal",
    "gwd",
    "iou",
    "iou_smooth_l1",
    "js_divergence",
    "kalman_overlap",
    "kfiou",
    "kl_divergence",
    "kld",
    "modulated",
    "modulated_quad",
    "probiou",
    "quality_focal",
    "ril",
    "smooth_l1",
    "smooth_l1_quad",
    "square_angle",
    "wasserstein_squared",
]
