"""Give JAX one CPU device for each core."""

import os


def use_all_cores() -> None:
    """Call this before making an env. It yields to the user's flags and to a JAX that has run."""
    if "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", ""):
        return
    try:
        import jax
    except ImportError:
        return  # gs.make says how to install it.
    if jax.config.values["jax_num_cpu_devices"] >= 0:
        return
    try:
        jax.config.update("jax_num_cpu_devices", usable_cores())
    except RuntimeError:
        return  # JAX has started, and its devices are fixed.


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
