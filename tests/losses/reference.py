"""Each loss from its definition: one box at a time, with matrices, in float64."""

import itertools
import math

import numpy as np
import scipy.linalg
import scipy.optimize

from tests.support import polygon, polygon_iou


def gaussian(box, divisor=4):
    cx, cy, w, h, t = box
    turn = np.array([[math.cos(t), -math.sin(t)], [math.sin(t), math.cos(t)]])
    return np.array([cx, cy]), turn @ np.diag([w * w, h * h]) @ turn.T / divisor


def kl(a, b):
    (mean_a, cov_a), (mean_b, cov_b) = a, b
    inverse, offset = np.linalg.inv(cov_b), mean_a - mean_b
    ratio = np.linalg.det(cov_b) / np.linalg.det(cov_a)
    return (offset @ inverse @ offset + np.trace(inverse @ cov_a) + math.log(ratio)) / 2 - 1


def wrapped(distance, f, tau):
    return 1 - 1 / (tau + {"sqrt": math.sqrt, "log1p": math.log1p}[f](distance))


def kld(p, t, direction="target_prediction", f="log1p", tau=1):
    p, t = gaussian(p), gaussian(t)
    middle = (p[0] + t[0]) / 2, (p[1] + t[1]) / 2
    distance = {
        "target_prediction": kl(t, p),
        "prediction_target": kl(p, t),
        "min": min(kl(t, p), kl(p, t)),
        "max": max(kl(t, p), kl(p, t)),
        "jeffreys": kl(t, p) + kl(p, t),
        "js": (kl(p, middle) + kl(t, middle)) / 2,
    }[direction]
    return wrapped(distance, f, tau)


def gwd(p, t, f="sqrt", tau=2):
    (mean_p, cov_p), (mean_t, cov_t) = gaussian(p), gaussian(t)
    root = scipy.linalg.sqrtm(cov_p)
    shape = np.trace(cov_p + cov_t - 2 * scipy.linalg.sqrtm(root @ cov_t @ root))
    return wrapped(np.sum((mean_p - mean_t) ** 2) + shape, f, tau)


def probiou(p, t):
    (mean_p, cov_p), (mean_t, cov_t) = gaussian(p, 12), gaussian(t, 12)
    middle, offset = (cov_p + cov_t) / 2, mean_p - mean_t
    spread = np.linalg.det(middle) / math.sqrt(np.linalg.det(cov_p) * np.linalg.det(cov_t))
    return math.sqrt(
        1 - math.exp(-offset @ np.linalg.inv(middle) @ offset / 8 - math.log(spread) / 2)
    )


def sl1(errors):
    return sum(4.5 * e * e if abs(e) < 1 / 9 else abs(e) - 1 / 18 for e in np.ravel(errors))


def deltas(box, anchor):
    offset = (box[:2] - anchor[:2]) / anchor[2:4]
    return np.array([*offset, *np.log(box[2:4] / anchor[2:4]), box[4] - anchor[4]])


def kfiou(p, t, anchor, form="linear"):
    cov_p, cov_t = gaussian(p)[1], gaussian(t)[1]
    product = cov_p - cov_p @ np.linalg.inv(cov_p + cov_t) @ cov_p  # The Kalman update.
    shared = 4 * math.sqrt(np.linalg.det(product))
    gap = 1 - shared / (p[2] * p[3] + t[2] * t[3] - shared)
    return sl1((deltas(p, anchor) - deltas(t, anchor))[:2]) + (
        gap if form == "linear" else math.expm1(gap)
    )


def iou(p, t, form="linear"):
    overlap = polygon_iou(polygon(p), polygon(t))
    return {"linear": 1 - overlap, "log": -math.log(overlap), "exp": math.expm1(1 - overlap)}[form]


def smooth_l1(p, t, anchor):
    return sl1(deltas(p, anchor) - deltas(t, anchor))


def modulated(p, t, anchor):
    (px, py, pw, ph, pt), (tx, ty, tw, th, tt) = deltas(p, anchor), deltas(t, anchor)
    ratio = math.log(anchor[2] / anchor[3])
    twin = px - tx, py - ty, pw - th + ratio, ph - tw - ratio, math.pi / 2 - abs(pt - tt)
    return min(smooth_l1(p, t, anchor), sl1(twin))


def smooth_l1_quad(p, t, anchor):
    return sl1((p - t) / anchor[2:4])


def modulated_quad(p, t, anchor):
    return min(smooth_l1_quad(np.roll(p, k, axis=0), t, anchor) for k in (-1, 0, 1))


def ril(p, t):
    costs = np.reshape([sl1(a - b) for a, b in itertools.product(p, t)], (4, 4))
    return costs[scipy.optimize.linear_sum_assignment(costs)].sum()


def focal(logit, label, alpha=0.25):
    s = 1 / (1 + math.exp(-logit))
    entropy = -label * math.log(s) - (1 - label) * math.log(1 - s)
    balance = 1 if alpha is None else label * alpha + (1 - label) * (1 - alpha)
    return balance * (1 - (label * s + (1 - label) * (1 - s))) ** 2 * entropy


def le90_degrees(box):
    return (math.degrees(box[4]) + 90 * (box[2] < box[3]) + 90) % 180 - 90


def csl(logits, t, window="gaussian", radius=1):
    bins = len(logits)
    k = math.floor((le90_degrees(t) + 90) / (180 / bins)) % bins
    total = 0
    for j, logit in enumerate(logits):
        c = min(abs(j - k), bins - abs(j - k))
        label = {
            "gaussian": math.exp(-(c**2) / (2 * radius**2)),
            "pulse": c == 0,
            "rectangle": c <= radius,
            "triangle": max(0, 1 - c / (radius + 1)),
        }[window]
        total += focal(logit, float(label))
    return total


def dcl(logits, t, code="binary", angle_aware=False):
    def word(k):
        return format(k ^ (k >> 1) if code == "gray" else k, "08b")

    k = round((le90_degrees(t) + 90) / (180 / 256)) % 256
    total = sum(focal(logit, int(bit), None) for logit, bit in zip(logits, word(k), strict=True))
    if not angle_aware:
        return total
    spelled = "".join(str(int(logit > 0)) for logit in logits)
    decoded = next(j for j in range(256) if word(j) == spelled) * 180 / 256 - 90
    turns = 1 if max(t[2:4]) / min(t[2:4]) > 1.5 else 2
    return total * abs(math.sin(turns * math.radians(le90_degrees(t) - decoded)))


def finite_differences(function, point, step=1e-6):
    nudges = step * np.eye(point.size).reshape(-1, *point.shape)
    slopes = [(function(point + nudge) - function(point - nudge)) / (2 * step) for nudge in nudges]
    return np.reshape(slopes, point.shape)
