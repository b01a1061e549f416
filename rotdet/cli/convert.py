"""`rotdet convert`."""

from argparse import Namespace

from rotdet.console import say
from rotdet.data.converting import convert
from rotdet.data.reading import read_dataset
from rotdet.data.summary import say_problems


def run(arguments: Namespace) -> None:
    dataset = read_dataset(arguments.data, arguments.data_format)
    say_problems(dataset)
    for loss in convert(dataset, arguments.to, arguments.out):
        say(f"Note: {loss}")
    samples = dataset.samples
    objects = sum(len(sample.labels) for sample in samples)
    print(f"Wrote {objects} objects of {len(samples)} images to {arguments.out} as {arguments.to}.")
