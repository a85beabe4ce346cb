"""Variational Bayesian modelling of brain and behaviour on JAX."""

import os
import sys

import lazy_loader

__version__ = "0.1.0"

# Free energies need float64. JAX reads the variable when it is first imported, which spares `--help` that import.
if "jax" in sys.modules:
    sys.modules["jax"].config.update("jax_enable_x64", True)
else:
    os.environ["JAX_ENABLE_X64"] = "1"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
