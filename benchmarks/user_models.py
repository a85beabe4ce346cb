"""Models of one's own: python -m benchmarks.user_models [VBA_FOLDER]

With VBA's folder, the toolbox fits the stochastic cases under Octave in the same run. Without it, its times are those
stored with the cases, which come from another machine.
"""

import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np
from scipy.special import expit

import vbjax as vb
from benchmarks import octave, vba_cases
from benchmarks.timing import timed
from vbjax.inference.compilation import compiled
from vbjax.inference.driver import solve
from vbjax.inference.mode_rule import ModeRule
from vbjax.inference.user.tasks import UserTasks

LEARNERS, TRIALS = 10_000, 200


def learners() -> list[vb.Data]:
    """Agents of case 4's kind, with their own rates and temperatures, in a task that reverses every 40 trials."""
    random, everyone = np.random.default_rng(0), np.arange(LEARNERS)
    rate, beta = expit(random.normal(-0.7, 0.6, LEARNERS)), np.exp(random.normal(1.2, 0.4, LEARNERS))
    values, inputs = np.full((LEARNERS, 2), 0.5), np.zeros((LEARNERS, TRIALS, 3))
    for trial in range(TRIALS):
        arm = (random.random(LEARNERS) > expit(beta * (values[:, 0] - values[:, 1]))).astype(int)
        reward = random.random(LEARNERS) < np.where(arm == trial // 40 % 2, 0.8, 0.2)
        values[everyone, arm] += rate * (reward - values[everyone, arm])
        inputs[everyone, trial, arm], inputs[:, trial, 2] = 1, reward
    return [vb.Data({"y0": own[:, :1]}, {"next": own}) for own in inputs]


def main() -> None:
    jax.config.update("jax_enable_compilation_cache", False)
    case, model, data = vba_cases.load("04")
    print(
        "one Q-learner: first {:.2f} s, then {:.4f} s".format(*timed(lambda: vb.fit(model, data), 20)[1:]), flush=True
    )
    many = learners()
    print(
        f"{LEARNERS} Q-learners:",
        "first {:.2f} s, warm {:.2f} s".format(*timed(lambda: vb.fit_many(model, many, progress=False), 3)[1:]),
    )

    for number in "07a", "07b", "08":
        case, model, data = vba_cases.load(number)
        _, first, warm = timed(partial(vb.fit, model, data), 10)
        theirs = octave.vba_fit(Path(sys.argv[1]), case) if sys.argv[1:] else case["vba_default"]["cpu_seconds"]
        print(f"case {number}: first {first:.2f} s, warm {warm:.4f} s; VBA {theirs:.1f} s ({theirs / warm:.0f}x)")

    _, model, _ = vba_cases.load("07b")
    truth = {"Theta0": 0.8, "Theta1": 0.6, "X00": 0, "X01": 0}
    for steps in 1_000, 10_000, 100_000:
        data = vb.simulate(model, truth, vb.Data({}, {"next": np.random.default_rng(0).normal(size=(steps, 1))}))
        fit, _, warm = timed(partial(vb.fit, model, data), 1)
        iterations, megabytes = fit.iterations, working_megabytes(model, data)
        print(f"stochastic, {steps} steps: warm {warm:.3f} s, {iterations} iterations, {megabytes:.1f} MB", flush=True)


def working_megabytes(model: vb.Model, data: vb.Data) -> float:
    """What the compiled program asks for."""
    program = compiled(solve, ((ModeRule(),),), UserTasks()(model, data).problem)
    return program.memory_analysis().temp_size_in_bytes / 1e6


if __name__ == "__main__":
    main()
