"""Compiles each program once per process, and keeps it on disk for the next."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from threading import RLock
from typing import Any

import jax
from jax.experimental.compilation_cache import compilation_cache
from platformdirs import user_cache_path

CACHE_BYTES = 512 * 2**20
PROGRAMS_IN_MEMORY = 128

config: Any = jax.config  # its options are attributes that it adds as it loads
_turn = RLock()  # so that threads which want one program compile it once


def on_cpu() -> bool:
    device = config.jax_default_device
    return (getattr(device, "platform", device) or jax.default_backend()) == "cpu"


def usable_devices() -> list[Any]:
    """Every device of the default kind, unless the user has chosen one."""
    chosen = config.jax_default_device
    return [chosen] if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)


def compiled(function: Callable[..., Any], static: tuple[Any, ...], *arguments: Any) -> Callable[..., Any]:
    """`function(*static, *arguments)` compiled for arguments of these shapes, as a function of the arguments."""
    leaves, structure = jax.tree.flatten(arguments)
    shapes = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
    with _turn:
        return _compile(function, static, structure, shapes, config.jax_default_device)


@lru_cache(maxsize=PROGRAMS_IN_MEMORY)
def _compile(function: Callable[..., Any], static: tuple[Any, ...], structure: Any, shapes: Any, _device: Any) -> Any:
    if not config.jax_enable_x64:
        raise RuntimeError("vbjax needs float64, but jax_enable_x64 was switched off after it was imported.")
    lowered = jax.jit(partial(function, *static)).lower(*jax.tree.unflatten(structure, shapes))
    with _kept_on_disk():
        return lowered.compile(_cpu_options() if on_cpu() else None)


def _cpu_options() -> dict[str, Any]:
    options: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
    if jax.__version_info__ < (0, 11):
        # The newer emitters do not vectorise a loop that reads from a table; later versions have no such switch.
        options["xla_cpu_use_fusion_emitters"] = False
    return options


@cache
def _uses_private_cache() -> bool:
    """Switch on a bounded cache, unless the user has set one up or switched caching off."""
    if config.jax_compilation_cache_dir is not None or not config.jax_enable_compilation_cache:
        return False
    try:
        folder = user_cache_path("vbjax") / "compiled"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:  # a read-only home folder costs time, not results
        return False
    config.update("jax_compilation_cache_dir", str(folder))
    config.update("jax_compilation_cache_max_size", CACHE_BYTES)
    compilation_cache.reset_cache()  # JAX looks for a cache only once, perhaps already
    return True


@contextmanager
def _kept_on_disk() -> Iterator[None]:
    """JAX skips short compilations. Keep ours however short, without keeping every small one of the user's."""
    threshold = config.jax_persistent_cache_min_compile_time_secs
    if _uses_private_cache():
        config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
    try:
        yield
    finally:
        config.update("jax_persistent_cache_min_compile_time_secs", threshold)
