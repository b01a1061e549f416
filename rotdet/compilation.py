"""JAX's persistent compilation cache, on one host or several."""

import functools
import os
from typing import Any

import jax
from jax.experimental.compilation_cache import compilation_cache

from rotdet.files import cache_folder

_TUNE_ALONE = "--xla_gpu_shard_autotuning=false"


def tune_alone() -> None:
    """By default GPU hosts share the tuning of a program, and wait for ever if only one compiles.

    XLA reads its flags once, when JAX first looks at the devices.
    """
    flags = os.environ.get("XLA_FLAGS", "")
    if jax.distributed.is_initialized() and _TUNE_ALONE not in flags:
        os.environ["XLA_FLAGS"] = f"{_TUNE_ALONE} {flags}"


def _write_on_this_host() -> int:
    """Lets this process store its programs, and returns its number.

    JAX has no setting for it: only process 0 writes, so the others compile anew at every start.
    """
    from jax._src import compiler, distributed

    state, write = distributed.global_state, getattr(compiler, "_cache_write", None)
    own = state.process_id
    if own and write:

        @functools.wraps(write)
        def write_as_first(*arguments: Any, **options: Any) -> None:
            state.process_id = 0
            try:
                write(*arguments, **options)
            finally:
                state.process_id = own

        compiler._cache_write = write_as_first
    return own


def use_compilation_cache() -> None:
    """Turns the cache on, unless the user has chosen a folder for it or it cannot be written."""
    tune_alone()
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    folder = cache_folder() / "compiled"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return
    if not os.access(folder, os.W_OK):
        return
    if jax.distributed.is_initialized() and (host := _write_on_this_host()):
        folder /= f"host-{host}"  # Hosts may share a home folder, and JAX does not lock its files.
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)
    compilation_cache.reset_cache()  # Anything compiled earlier has found it switched off.
