"""Settings that name classes."""

from collections.abc import Sequence

from rotdet.data.records import class_key
from rotdet.settings.schema import named_classes


def named_labels(text: str, classes: Sequence[str]) -> list[int]:
    """The numbers of those `classes` that a value such as "tank,roundabout" names."""
    named = set(map(class_key, named_classes(text)))
    return [label for label, name in enumerate(classes) if class_key(name) in named]
