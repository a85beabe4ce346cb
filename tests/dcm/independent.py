"""The variants' equations as their papers give them, solved by SciPy. They share no code with the library."""

import numpy as np
from scipy.integrate import solve_ivp

ALPHA, E0 = 0.32, 0.4


def neural(p, u, x, two_state):
    n = len(p["A"])
    change = p["B"] @ u + (p["D"] @ x[:n] if "D" in p else 0)
    if not two_state:
        coupling = p["A"] + change
        np.fill_diagonal(coupling, -np.exp(np.diag(p["A"])) * (1 + np.diag(change)) / 2)
        return coupling @ x + p["C"] @ u / 16
    strength, (excitatory, inhibitory) = np.exp(p["A"]) * (1 + change) / 8, x.reshape(2, n)
    within = np.diag(strength)
    driven = strength @ excitatory - within * (excitatory + inhibitory) - excitatory / 2 + p["C"] @ u / 16
    return np.r_[driven, excitatory - inhibitory]


def vascular(p, z, logs, full):
    """In the logarithms of flow, volume and deoxyhaemoglobin."""
    s, (f, v, q), tau = logs[0], np.exp(logs[1:]), 2 * np.exp(p["transit"])
    decayed = z - 0.64 * np.exp(p["decay"]) * s
    if full:
        outflow, extraction = v ** (1 / ALPHA), (1 - (1 - E0) ** (1 / f)) / E0
        return [decayed - 0.32 * (f - 1), s / f, (f - outflow) / (tau * v), (f * extraction / q - outflow / v) / tau]
    f, v, q = logs[1:]
    return [decayed - 0.32 * f, s, (f - v / ALPHA) / tau, ((1 + 1.5 * np.log(0.6)) * f - (1 / ALPHA - 1) * v - q) / tau]


def signal(p, log_volume, log_deoxy, offset=40.3, slope=25.0, ratio=1.0, echo_time=0.04):
    v, q, ratio = np.exp(log_volume), np.exp(log_deoxy), ratio * np.exp(p["epsilon"])
    k1, k2 = 4.3 * offset * E0 * echo_time, ratio * slope * E0 * echo_time
    return 4 * (k1 * (1 - q) + k2 * (1 - q / v) + (1 - ratio) * (1 - v))


def solve(p, data, two_state=False, full=False, **scanner):
    """The BOLD signal (scans, regions), and the decision states (trials, responses) with their bias."""
    n, inputs = len(p["A"]), data.input_matrix
    size, readout = n * (1 + two_state), p.get("readout", np.zeros((0, n + inputs.shape[1])))

    def rates(_, x, u):
        z, logs, decisions = np.split(x, [size, size + 4 * n])
        decided = readout @ np.r_[16 * z[:n], u] - np.exp(p.get("leak", 0)) * decisions
        return np.r_[neural(p, u, z, two_state), np.ravel(vascular(p, z[:n], logs.reshape(4, n), full)), decided]

    path = [np.zeros(size + 4 * n + len(readout))]
    for same in np.split(inputs, 1 + np.flatnonzero(np.diff(inputs, axis=0).any(axis=1))):
        times = data.bin_width * np.arange(1, len(same) + 1)
        path += list(
            solve_ivp(rates, (0, times[-1]), path[-1], t_eval=times, args=(same[0],), rtol=1e-8, atol=1e-10).y.T
        )
    path, regions = np.array(path), size + np.arange(n)
    bins = 16 * np.arange(data.steps)[:, None] + np.maximum(np.round(data.delays / data.bin_width), 1).astype(int) - 1
    bold = signal(p, path[bins, regions + 2 * n], path[bins, regions + 3 * n], **scanner)
    return bold, path[np.round(data.response_onsets / data.bin_width).astype(int), size + 4 * n :] + p.get("bias", 0)
