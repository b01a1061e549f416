"""A Matplotlib figure for scripts and notebooks alike."""

import io

from matplotlib.figure import Figure


class Plot(Figure):
    """A figure that needs no pyplot or screen, and shows itself in a notebook."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__(figsize=(width, height), layout="constrained")

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def literal(text: str) -> str:
    """Text that Matplotlib will neither typeset as maths nor hide from a legend."""
    return (f" {text}" if text.startswith("_") else text).replace("$", r"\$")
