"""R3Det's feature refinement (arXiv:1908.05612)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rotdet.models.layers import Conv
from rotdet.models.sampling import bilinear

# With X the features and F their convolution: X + sample(X), X + F + sample(F), and F + sample(F).
# mmrotate's is the second, but it samples at (y, x), and its trained weights depend on that.
FORMS = ("plain", "residual", "convolved", "mmrotate")


def _transposed_samples(features: Array, points: Array) -> Array:
    """The features at (y, x), and zeros from half a cell outside the map."""
    row, column = jnp.unstack(points, axis=-1)
    _, rows, columns, _ = features.shape
    near = (row >= -0.5) & (row - 0.5 <= rows) & (column >= -0.5) & (column - 0.5 <= columns)
    samples = jax.vmap(bilinear)(features, jnp.stack([column, row], axis=-1))
    return jnp.where(near[..., None], samples, 0)


class FeatureRefinement(nn.Module):
    """Adds to each cell the features found where its box lies, as well as those at the cell."""

    form: str = "plain"

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "batch rows columns channels"],
        points: Float[Array, "batch rows columns points 2"],
    ) -> Float[Array, "batch rows columns channels"]:
        """`points` are in cells: each box's centre and, optionally, its corners."""
        mixed, width = x, x.shape[-1]
        if self.form != "plain":
            wide = Conv(width, (5, 1), name="tall")(Conv(width, (1, 5), name="wide")(x))
            mixed = wide + Conv(width, 1, name="point")(x)
        if self.form == "mmrotate":
            return x + mixed + _transposed_samples(mixed, points).sum(axis=3)
        refined = mixed + jax.vmap(bilinear)(mixed, points).sum(axis=3)
        return x + refined if self.form == "residual" else refined
