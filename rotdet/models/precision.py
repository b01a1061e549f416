"""Keeps float32 products exact on accelerators."""

from jax import Array, lax


def precision_for(x: Array) -> lax.Precision | None:
    """For a product with `x`. Unless told, accelerators round float32 to 10 bits or fewer."""
    return lax.Precision.HIGHEST if x.dtype == "float32" else None
