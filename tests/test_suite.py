import subprocess
import sys

import pandas as pd
import pytest

from benchmarks.suite import measure, results

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")


def test_the_quick_suite_writes_its_table_and_figures_once(tmp_path):
    command = [sys.executable, "-m", "benchmarks.suite", "--quick", "--repeats", "1", "--output", tmp_path]
    subprocess.run(command, cwd=measure.ROOT, check=True)
    table = pd.read_csv(tmp_path / "results.tsv", sep="\t")
    assert list(table["case"]) == ["GFA, by samples"] * 2 + ["compare, variational"] * 2 + ["vbjax --help"]
    assert (table[["first", "warm", "peak_mb"]] > 0).all().all() and table["note"][0].endswith("iterations")
    assert {file.name for file in tmp_path.iterdir()} == {"results.tsv", "results.md", "time.png", "memory.png"}
    assert "pass --overwrite" in subprocess.run(command, cwd=measure.ROOT, capture_output=True, text=True).stderr


def test_growth_is_the_power_of_the_size_within_each_case():
    rows = [{"case": "a", "size": 10, "warm": 1.0, "peer_seconds": 5.0}, {"case": "a", "size": 100, "warm": 100.0}]
    table = results.tabulate([*rows, {"case": "b", "size": 1000, "warm": 1.0}])
    assert table["growth"].dropna().to_dict() == pytest.approx({1: 2}) and table["speed_up"][0] == 5


def test_a_case_that_overruns_is_stopped_and_noted():
    assert measure.measure(0.01, name="GFA, by samples", size=200, repeats=1) == {"note": "stopped after 0.01 s"}
