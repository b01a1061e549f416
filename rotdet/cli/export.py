"""`rotdet export`."""

from argparse import Namespace

from rotdet.inference.detector import Detector
from rotdet.inference.export import export_model


def run(arguments: Namespace) -> None:
    options = {"side": arguments.side, "min_score": arguments.min_score}
    about = export_model(Detector.load(arguments.model), arguments.format, arguments.out, **options)
    print(
        f"Wrote {arguments.out}. It takes one RGB image of {about['side']} x {about['side']} "
        f"pixels, and keeps detections that score at least {about['min_score']:.3g}."
    )
