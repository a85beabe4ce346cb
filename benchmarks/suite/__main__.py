"""Times every family, group tool and command, and writes results.tsv, results.md, time.png and memory.png."""

import argparse
import platform
from importlib.metadata import version
from importlib.util import find_spec
from operator import itemgetter
from pathlib import Path
from typing import Any

import jax
from joblib import cpu_count

from benchmarks.suite import results
from benchmarks.suite.case import SIZES
from benchmarks.suite.measure import CASES, measure

QUICK = ("GFA, by samples", "compare, variational", "vbjax --help")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.suite", description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("benchmark-results"), help="a folder; it is made if absent")
    parser.add_argument(
        "--only", nargs="+", default=[""], metavar="WORD", help="the cases with one of these in their name"
    )
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--quick", action="store_true", help="three cheap cases, small and usual, with no peers")
    parser.add_argument("--repeats", type=int, default=3, help="warm calls; the median is reported")
    parser.add_argument("--timeout", type=float, default=900, help="seconds for each measurement")
    parser.add_argument("--spm", type=Path, help="SPM's folder, to time it under Octave")
    parser.add_argument("--vba", type=Path, help="VBA's folder, prepared as benchmarks/octave.py says")
    parser.add_argument("--overwrite", action="store_true", help="replace earlier results in the folder")
    options = parser.parse_args()
    options.cases = [name for name in CASES if any(word.lower() in name.lower() for word in options.only)]
    if options.quick:
        options.cases, options.sizes = [name for name in options.cases if name in QUICK], SIZES[:2]
    if not options.cases:
        parser.error(f"No case matches; they are: {'; '.join(QUICK if options.quick else CASES)}.")
    if options.repeats < 1:
        parser.error("--repeats must be at least 1.")
    if absent := [folder for folder in (options.spm, options.vba) if folder and not folder.is_dir()]:
        parser.error(f"{absent[0]} is not a folder.")
    if (options.output / "results.tsv").exists() and not options.overwrite:
        parser.error(f"{options.output} holds results; choose another --output, or pass --overwrite.")
    return options


def with_fastest(row: dict[str, Any], peers: list[dict[str, Any]]) -> dict[str, Any]:
    fastest = min((peer for peer in peers if "note" not in peer), key=itemgetter("peer_seconds"), default={})
    notes = [row["note"], *(f"peer {peer['note']}" for peer in peers if "note" in peer)]
    return row | fastest | {"note": "; ".join(filter(None, notes))}


def main() -> None:
    options = parse()
    peers = {name: str(folder.resolve()) for name, folder in (("SPM", options.spm), ("VBA", options.vba)) if folder}
    peers = {} if options.quick else peers | {"NUTS": ""} | ({"latents": ""} if find_spec("latents") else {})
    machine = (
        f"vbjax {version('vbjax')}, JAX {jax.__version__}, Python {platform.python_version()}; {cpu_count()} cores "
        f"({platform.machine()}), on {jax.devices()[0].device_kind}."
    )
    options.output.mkdir(parents=True, exist_ok=True)
    rows: list[dict[str, Any]] = []
    for name in options.cases:
        case = CASES[name]
        for size in sorted(set(map(case.size, options.sizes))):
            request = {"name": name, "size": size, "repeats": options.repeats}
            row = {"case": name, "size": size, "unit": case.unit} | measure(options.timeout, **request)
            present = [peer.name for peer in case.peers if peer.name in peers and size <= case.size(peer.largest)]
            theirs = [measure(options.timeout, **request, peer=own, folder=peers[own]) for own in present]
            rows.append(with_fastest(row, theirs))
            table = results.tabulate(rows)
            results.write(table, machine, options.output)  # after each, so that a stopped run keeps its figures
            print(results.as_markdown(table).splitlines()[-1], flush=True)
    results.draw(table, options.output)
    if table["note"].str.contains("failed: ").any():
        raise SystemExit(f"Some cases failed; see {options.output / 'results.md'}.")


if __name__ == "__main__":
    main()
