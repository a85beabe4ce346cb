"""What a checkpoint survives and costs: python -m benchmarks.checkpoints {kills,memory} [--folder DIR]

kills: SIGKILL at random moments; with --folder on a small disk, also a real full disk. memory: the peak for 5,000 and
50,000 fits.
"""

import argparse
import multiprocessing
import shutil
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import vbjax as vb
from benchmarks.memory import peak_megabytes
from vbjax.io.checkpoints import Checkpoint

KILLS, SUBJECTS, CHUNK = 20, 4000, 25
SPAWN = multiprocessing.get_context("spawn")


def models() -> dict[str, vb.Model]:
    return {"one rate": vb.behaviour.q_learning(), "two rates": vb.behaviour.q_learning(rates=2)}


def read(subject: int, log: Path | None = None, trials: int = 100) -> vb.Data:
    """Someone who mostly stays after a win and shifts after a loss."""
    if log is not None and subject % CHUNK == CHUNK - 1:
        with log.open("a") as file:
            print(subject // CHUNK, file=file)
    random = np.random.default_rng(subject)
    rewards = (random.random(trials) < 0.6).astype(float)
    shifts = random.random(trials) < 0.7 - 0.55 * np.r_[1, rewards[:-1]]
    return vb.Data({"choice": np.cumsum(shifts) % 2}, {"reward": rewards})


def run(folder: Path | None, subjects: int, chunk_size: int | None = None, log: Path | None = None) -> vb.Study:
    warnings.simplefilter("ignore", vb.FitWarning)
    data = [partial(read, subject, log) for subject in range(subjects)]
    return vb.fit_many(models(), data, checkpoint=folder, chunk_size=chunk_size, progress=False)


def is_same(first: vb.Study, second: vb.Study) -> bool:
    return first.summary().equals(second.summary()) and first.parameters().equals(second.parameters())


def stored_chunks(folder: Path) -> int:
    checkpoint = Checkpoint(folder)
    with checkpoint.opened():
        return len(checkpoint.settled) // CHUNK


def kills(scratch: Path, small_disk: Path | None) -> None:
    """Each process is killed at a random moment within its first few new chunks."""
    random, folder, log, losses = np.random.default_rng(0), scratch / "killed", scratch / "log", []
    expected = run(scratch / "whole", SUBJECTS, CHUNK)
    for _ in range(KILLS):
        before = stored_chunks(folder) + random.integers(4)
        log.write_text("")
        process = SPAWN.Process(target=run, args=(folder, SUBJECTS, CHUNK, log))
        process.start()
        while process.is_alive() and len(log.read_text().split()) <= before:
            time.sleep(0.02)
        time.sleep(random.uniform(0, 0.3))
        process.kill()
        process.join()
        losses.append(len(log.read_text().split()) - stored_chunks(folder))
        print(f"exit {process.exitcode}; stored {stored_chunks(folder)} chunks, lost {losses[-1]}", flush=True)
    resumed = run(folder, SUBJECTS, CHUNK)
    print(f"Most chunks lost: {max(losses)}. Reused {resumed.reused}. Equal to the bit: {is_same(resumed, expected)}")
    if small_disk is not None:
        log.write_text("")
        try:
            run(small_disk / "full", SUBJECTS, CHUNK, log)
        except OSError as error:
            moved = shutil.move(small_disk / "full", scratch)
            print(f"{error}\nChunks lost: {len(log.read_text().split()) - stored_chunks(Path(moved))}")
            print(f"Equal to the bit on a larger disk: {is_same(run(Path(moved), SUBJECTS, CHUNK), expected)}")


def peak(folder: Path, fits: int) -> tuple[Any, ...]:
    began = time.perf_counter()
    study = run(folder, fits // 2)
    seconds, fitted = time.perf_counter() - began, peak_megabytes()
    vb.compare(study, method="variational")
    compared = peak_megabytes()
    return fits, seconds, fitted, compared, sum(file.stat().st_size for file in folder.iterdir()) / 1e6


def memory(scratch: Path) -> None:
    run(scratch / "warm", 2500)  # so that neither process measures the compiler
    print("  fits  time (s)  peak (MB)  with vb.compare (MB)  on disk (MB)")
    for fits in 5_000, 50_000:
        with ProcessPoolExecutor(1, SPAWN) as pool:
            figures = pool.submit(peak, scratch / str(fits), fits).result()
        print("{:6} {:9.1f} {:10.0f} {:21.0f} {:13.0f}".format(*figures), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["kills", "memory"])
    parser.add_argument("--folder", type=Path, help="on a disk with under 10 MB free, which it fills")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.what == "kills":
            kills(Path(scratch), options.folder)
        else:
            memory(Path(scratch))


if __name__ == "__main__":
    main()
