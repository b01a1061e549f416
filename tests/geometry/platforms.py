"""Runs on the CPU what would be compiled for an accelerator."""

import jax

QUICKLY = {"xla_backend_optimization_level": 0}  # Compiler options, for small inputs.


def take_accelerators_branch(monkeypatch):
    """For functions traced from now on."""
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *given, cpu, default: default(*given))
