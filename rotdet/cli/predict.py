"""`rotdet predict`."""

from argparse import Namespace

from rotdet.analysis.drawing import draw_detections
from rotdet.inference.detector import Detector
from rotdet.inference.prediction import predict_files


def run(arguments: Namespace) -> int:
    outcome = predict_files(
        Detector.load(arguments.model),
        arguments.images,
        arguments.out,
        kind=arguments.format,
        min_score=arguments.min_score,
        draw=draw_detections if arguments.draw else None,
        scales=arguments.scales,
        flip=arguments.flip,
        bands=arguments.bands,
    )
    print(
        f"Found {outcome.objects} objects scoring at least {outcome.min_score:.3g} in "
        f"{outcome.images} images. The results are in {arguments.out}."
    )
    return 2 if outcome.unreadable else 0
