"""What the choice of settings needs to know about the devices."""

from typing import NamedTuple

import jax


class Hardware(NamedTuple):
    platform: str = "cpu"  # Or "gpu", or "tpu".
    devices: int = 1  # On all hosts together.
    compute_capability: str = ""  # A GPU's: "7.5" for a T4, or "gfx90a" for one of AMD's.
    gigabytes: float = 0  # What JAX may use of one device's memory, which on a GPU is 75%.

    @classmethod
    def present(cls) -> "Hardware":
        device = jax.local_devices()[0]
        capability = str(getattr(device, "compute_capability", ""))
        memory = (device.memory_stats() or {}).get("bytes_limit", 0)
        return cls(device.platform, jax.device_count(), capability, memory / 2**30)

    @property
    def dtype(self) -> str:
        """NVIDIA's GPUs before Ampere, of compute capability 8, only emulate bfloat16."""
        major = self.compute_capability.partition(".")[0]
        slow = self.platform == "cpu" or (major.isdigit() and int(major) < 8)
        return "float32" if slow else "bfloat16"
