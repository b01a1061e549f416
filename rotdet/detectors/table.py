"""The detectors that `model.name` names."""

from rotdet.detectors import anchor_free, r3det, retinanet, rsdet2, rtmdet

DETECTORS = {
    "anchor_free": anchor_free.DETECTOR,
    "retinanet": retinanet.DETECTOR,
    "r3det": r3det.DETECTOR,
    "rsdet2": rsdet2.DETECTOR,
    "rtmdet": rtmdet.DETECTOR,
}
DEFAULT_DETECTOR = "anchor_free"
