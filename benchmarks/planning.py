"""Parameter and model recovery: python -m benchmarks.planning learners|dcms"""

import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import vbjax as vb
from benchmarks import action_study


def reward(u: Any, key: Any) -> dict[str, Any]:
    return {"reward": jax.random.bernoulli(key, jnp.where(u["choice"] == u["better"], 0.8, 0.2)).astype(float)}


def timed(label: str, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    wall, cpu = time.perf_counter(), time.process_time()
    result = function(*arguments, **options)
    print(f"{label}: {time.perf_counter() - wall:.2f} s, {time.process_time() - cpu:.2f} s of CPU", flush=True)
    return result


def learners() -> None:
    """1,000 Q-learners of 200 trials, in a task that reverses every 40."""
    model, design = vb.behaviour.q_learning(), vb.Data({}, {"better": np.arange(200) // 40 % 2})
    for seed, label in enumerate(["first call", "warm", "warm", "warm"]):
        result = timed(label, vb.planning.recovery, model, design, 1000, feedback=reward, seed=seed)
    print(result)


def dcms() -> None:
    """The eight models of set E in the action study, under the default priors, with noise as large as the signal."""
    models = {name: model for name, model in action_study.models("estimated_noise").items() if name.startswith("E")}
    design = action_study.design(np.random.default_rng(0))
    print(timed("8 DCMs x 50 data sets", vb.planning.confusion, models, design, 50, snr=1))


if __name__ == "__main__":
    jax.config.update("jax_enable_compilation_cache", False)
    {"learners": learners, "dcms": dcms}[sys.argv[1]]()
