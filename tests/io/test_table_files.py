import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import vbjax as vb
from vbjax.io import cells, series

CLEAN = "V1,V5,SPC\n0.5,-1.25,3\n1.5,2.125,4\n-0.75,0.001,5\n"
VALUES = [[0.5, -1.25, 3], [1.5, 2.125, 4], [-0.75, 0.001, 5]]


@pytest.fixture
def saved(tmp_path):
    def save(text, name="table.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "  "),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace(".", ",").replace("-", "\u2212"),
        CLEAN.lower(),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("\n", ",\n") + ",,,\n,,,\n",
        "Series of sub-01\n\n" + CLEAN,
        "Series of sub-01,,\nExported,2020,\n,,\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        '"V1","V5 ","SPC"\n"0,5","-1,25",3\n"1,5","2,125",4\n"-0,75","1e-3",5',
    ],
)
def test_a_table_as_people_save_it_gives_the_clean_result(saved, text):
    np.testing.assert_array_equal(vb.io.read_series(saved(text), ["V1", "V5", "SPC"]), VALUES)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("V1,V5\n", "no rows of data"),
        ("0.5,1.5\n2.5,3.5\n", "row 1 holds numbers"),
        ("V1,V5\n0,5,1,5\n2,5,3,5\n", "decimal comma"),
        ("V1\n0,5\n2,5\n1,5\n", "decimal comma"),
        ("V1,,SPC\n0.5,1,2\n3,4,5\n", "row 1 above it does not name them all"),
        ("V1;V5\n1,234;2,500\n3,000;4,125\n", "'1,234' in row 2.*decimal="),
        ("V1;V5\n1.234;2.500\n3.000;4.125\n", "'1.234' in row 2.*decimal="),
        ("V1\tV5\n1.234\t0,5\n", "'1.234' in row 2.*decimal="),
        ("V1;V5\n0,5;1\n1.234;2\n", "'1.234' in row 3.*decimal="),
        ("V1;V5\n0.5;1\n0,25;2\n", "decimal marks disagree"),
        (CLEAN + "1,2\n", "row 5 has 2 cells"),
        (CLEAN + "1,2,3,4\n", "row 5 has 4 cells"),
        (CLEAN + "Total,1,2\n", "row 5 begins with 'Total'"),
        (CLEAN.replace("SPC", "SPC\n,,%"), "row 2 has '%' and no number"),
        (CLEAN + CLEAN, "row 5 repeats the header"),
        (CLEAN + ",,\n1,2,3\n", "row 5 is empty"),
        (CLEAN.replace("SPC", "SPC\n,,"), "row 2 is empty"),
        ("V1\n1.5\n\n2.5\n", "row 3 is empty"),
        (CLEAN.replace("SPC", "V1"), "'V1' appears more than once"),
        (CLEAN.replace("1.5", "#DIV/0!").replace("0.001", "inf"), "'V1'.*'#DIV/0!' in row 3.*\n.*'V5'.*inf in row 4"),
        (CLEAN.replace("1.5", '"1.5'), "quotation mark"),
    ],
)
def test_what_is_ambiguous_or_damaged_is_named(saved, text, cause):
    with pytest.raises(ValueError, match=f"table.csv: .*{cause}"):
        vb.io.read_series(saved(text))


def test_options_settle_what_is_ambiguous(saved):
    path = saved("a;b\n1,234;2\n")
    assert [vb.io.read_series(path, decimal=mark).a[0] for mark in ".,"] == [1234, 1.234]
    assert vb.io.read_series(saved("a;b\n1.234;0,5\n"), decimal=",").a[0] == 1234
    assert vb.io.read_series(saved("a\tb\n3.000\t0.5\n"), decimal=",").a[0] == 3  # the file shows its own mark
    assert vb.io.read_series(saved("0.5 1\n2 3\n"), names=["a", "b"]).a.tolist() == [0.5, 2]
    assert list(vb.io.read_series(saved("17,53\n0.5,1\n"), header=1)) == ["17", "53"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_is_named_and_can_be_given(saved, encoding):
    path = saved("subject,x\nZoë,1\n", encoding=encoding)
    with pytest.raises(ValueError, match="encoding="):
        vb.io.read_table(path)
    assert vb.io.read_table(path, encoding=encoding).subject.tolist() == ["Zoë"]


def test_names_stay_text_and_rows_keep_their_numbers(saved):
    table = vb.io.read_table(saved("id,name,won\n007,=1+1,TRUE\n\n7,<script>,FALSE\n8,None,n/a\n"))
    assert table.id.to_dict() == {2: "007", 4: "7", 5: "8"}
    assert table.name.tolist() == ["=1+1", "<script>", "None"]
    np.testing.assert_array_equal(table.won, [1, 0, np.nan])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.lists(st.floats(-1e7, 1e7), min_size=2, max_size=2), min_size=1, max_size=6),
    st.sampled_from(",;\t"),
    st.sampled_from(".,"),
    st.booleans(),
)
def test_what_pandas_writes_is_read_back_exactly(saved, rows, separator, mark, index):
    table = pd.DataFrame([[0.5, 0.25], *rows], columns=["left V1", "b"])
    path = saved(table.to_csv(sep=separator, decimal=mark, index=index))
    pd.testing.assert_frame_equal(vb.io.read_series(path), table, check_exact=True, check_column_type=False)


def test_excel(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "series.XLSX"
    for row in [["A title"], [], ["V1", "V5", "SPC"], *VALUES]:
        book.active.append(row)
    book.create_sheet("unused").append(["A note"])
    book.save(path)
    np.testing.assert_array_equal(vb.io.read_series(path), VALUES)
    book["unused"].append([2.125])
    book.save(path)
    with pytest.raises(ValueError, match="sheets 'Sheet', 'unused'"):
        vb.io.read_series(path)
    np.testing.assert_array_equal(vb.io.read_series(path, sheet="Sheet"), VALUES)
    assert vb.io.read_series(path, sheet="unused", decimal=",").to_numpy() == 2.125
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(ValueError, match="damaged"):
        vb.io.read_series(path)


def test_a_missing_sample_is_kept_in_place_and_reported(saved):
    with pytest.warns(UserWarning, match="1 samples are missing, the first in column 'V5', row 3"):
        series = vb.io.read_series(saved(CLEAN.replace("2.125", "n/a")))
    assert np.argwhere(series.isna()).tolist() == [[1, 1]]


def test_stray_quotation_marks_swallow_no_rows(saved):
    with pytest.raises(ValueError, match=r"row 2 has a misplaced quotation mark.*up to 4"):
        vb.io.read_table(saved('onset\tword\tgain\n1\t"Hello\t5\n2\tyou\t6\n3\tthere"\t7\n4\tshe\t8\n'))
    assert vb.io.read_table(saved('onset,note\n1,"two\nlines"\n2,x\n')).note.tolist() == ["two\nlines", "x"]


def test_a_choice_from_fmripreps_confounds_is_kept_whole(saved):
    names = [*series.CONFOUND_SETS["motion24"], "white_matter", "csf", "motion_outlier00"]
    text = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 27)), columns=names).to_csv(index=False)
    assert list(vb.io.read_confounds(saved(text))) == names
    assert vb.io.read_confounds(saved(text, "sub-01_desc-confounds_timeseries.tsv")).shape == (40, 8)


def test_confounds(saved):
    text = "a\ta_derivative1\tb\n1\tn/a\t5\n2\t1\t6\n5\t3\t7\n6\t2\t8\n"
    np.testing.assert_array_equal(vb.io.read_confounds(saved(text), ["A*"]).T, [[1, 2, 5, 6], [np.nan, 1, 3, 2]])
    with pytest.raises(ValueError, match="column 'b' has no value in row 4"):
        vb.io.read_confounds(saved(text.replace("7", "n/a")))
    with pytest.raises(ValueError, match="No column matches 'c\\*'"):
        vb.io.read_confounds(saved(text), ["c*"])
    assert vb.io.read_confounds(saved("  0.0e+00  -1.5e-02\n" * 3, "rp_run.txt")).shape == (3, 2)


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory with RLIMIT_AS")
def test_input_past_a_limit_is_refused_under_a_memory_cap(tmp_path):
    import nibabel

    with (tmp_path / "long.csv").open("wb") as file:
        file.truncate(10**10)
    (tmp_path / "cells.csv").write_text("1," * (cells.MOST_CELLS + 2))
    (tmp_path / "wide.csv").write_text("a," * 10**6)
    with zipfile.ZipFile(tmp_path / "packed.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(cells.LARGEST_TABLE + 1))
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1000000"] = 1, 1
    book.save(tmp_path / "far.xlsx")
    header = nibabel.Nifti1Header()
    header.set_data_shape((2000, 2000, 2000, 100))
    header["vox_offset"] = 352
    (tmp_path / "huge.nii").write_bytes(header.binaryblock + bytes(100))
    program = """
import json, pathlib, resource, nibabel, openpyxl, vbjax as vb
regions = {"a": vb.io.Region(centre=(0, 0, 0))}
table, image = vb.io.read_table, lambda path: vb.io.read_regions(path, regions, tr=2)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 400 * 2**20,) * 2)
for path in sorted(pathlib.Path().iterdir()):
    try:
        (image if path.suffix == ".nii" else table)(path)
    except ValueError as error:
        print(json.dumps(str(error)))
"""
    root = str(Path(vb.__file__).parents[1])
    program = f"import sys; sys.path.insert(0, {root!r})" + program
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert ["limit" in json.loads(line) for line in done.stdout.splitlines()] == [True] * 6


def test_the_resting_series_and_the_confounds_of_the_reference(reference):
    path = reference / "files/rest/fmri_timeseries.csv"
    np.testing.assert_allclose(vb.io.read_series(path), pd.read_csv(path))
    path = reference / "files/bids/test-v21_desc-confounds_timeseries.tsv"
    assert vb.io.read_confounds(path).shape == (30, 11)
    assert vb.io.read_confounds(path, ["motion24", "cosines"]).shape == (30, 25)
    with pytest.warns(UserWarning, match="84 confounds for only 30 scans"):
        table = vb.io.read_confounds(path, "*")
    assert table.isna().sum(axis=None) == 22
    np.testing.assert_allclose(table[1:], pd.read_csv(path, sep="\t")[1:])


def test_the_trial_tables_of_the_reference(reference):
    paths = sorted(reference.glob("files/behaviour/*.txt"))
    assert len(paths) == 5
    for path in paths:
        expected = pd.read_csv(path, sep="\t")
        table = vb.io.read_table(path).reset_index(drop=True)
        pd.testing.assert_frame_equal(table, expected, check_dtype=False, rtol=1e-12, check_column_type=False)
