"""JAX's persistent compilation cache."""

import jax
from jax.experimental.compilation_cache import compilation_cache

from rotdet.files import cache_folder


def use_compilation_cache() -> None:
    """Turns the cache on, unless the user has already chosen a folder for it."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)
        compilation_cache.reset_cache()  # Anything compiled earlier has found it switched off.
