import csv
import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import vbjax as vb
from tests.support import TRUTH, events, line, line_data
from vbjax.reporting import subjects
from vbjax.reporting.priors import priors_of
from vbjax.reporting.tables import write_table

SCRIPT = "<script>document.title='x'</script>"
NAMES = [SCRIPT, "=1+1", "../x"]


def table(page, name):
    return pd.read_csv(page.with_name(f"{page.stem}_tables") / f"{name}.tsv", sep="\t")


def texts(browser, selector):
    return browser.execute_script(
        "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector
    )


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    """A DCM study whose subjects, regions, models, family, covariate, title and note have hostile names."""
    first, second, third = NAMES
    full = vb.dcm.DCM.from_matrices(TRUTH["A"] != 0, TRUTH["B"] != 0, TRUTH["C"] != 0, regions=NAMES)
    design = vb.dcm.design(NAMES, 160, 2.0, events(), inputs={"photic": ["attend", "passive"], "attention": ["attend"]})
    data = {name: vb.simulate(full, TRUTH, design, seed=seed, snr=2) for seed, name in enumerate([*NAMES, "sub-4"])}
    with pytest.warns(vb.FitWarning):
        study = vb.fit_many({first: full, second: full.replace(b=full.b & False)}, data | {"lost": third})
    usable = study.select(subjects=list(data))
    comparison = vb.compare(usable, families={third: [first], "none": [second]})
    group = vb.peb(usable.fits(first), pd.DataFrame({second: [1.0, 2, 4, 3]}, index=list(data)))
    path = tmp_path_factory.mktemp("report") / "inner" / "my #1 report.html"
    page = vb.report(study, path, comparison=comparison, effects={first: group}, title=first, notes=[first])
    return SimpleNamespace(study=study, comparison=comparison, group=group, page=page)


def test_the_tables_hold_the_results_and_no_formula(hostile):
    page, study = hostile.page, hostile.study
    written = sorted(str(file.relative_to(page.parents[1]).as_posix()) for file in page.parents[1].rglob("*.*"))
    names = ["comparison", "effects", "failures", "fits", "parameters", "priors"]
    assert written == ["inner/my #1 report.html", *(f"inner/my #1 report_tables/{name}.tsv" for name in names)]
    fits = table(page, "fits")
    assert list(fits["subject"][:6:2]) == [SCRIPT, "'=1+1", "../x"]
    np.testing.assert_allclose(fits["free_energy"], study.free_energy.to_numpy().ravel())
    assert fits["variance_explained"][2] == pytest.approx(vb.diagnose(study["=1+1", SCRIPT]).variance_explained)
    assert list(table(page, "failures")["subject"]) == ["lost", "lost"]
    own = table(page, "parameters").query("subject == '../x' and model == @SCRIPT")
    np.testing.assert_allclose(own["upper"], study["../x", SCRIPT].summary()["upper"])
    np.testing.assert_allclose(table(page, "effects")["mean"], hostile.group.summary()["mean"])
    np.testing.assert_allclose(table(page, "comparison")["frequency"][:2], hostile.comparison.frequency)
    for name in names:
        assert not re.search(r'(^|\t)"?=', (page.with_name(f"{page.stem}_tables") / f"{name}.tsv").read_text(), re.M)


def test_in_a_browser_names_stay_text_and_nothing_is_fetched(hostile, browser):
    browser.get(hostile.page.as_uri())
    assert browser.title == SCRIPT and len(texts(browser, "script")) == 1
    assert texts(browser, "h1") == texts(browser, "#notes li") == texts(browser, "#effects h3") == [SCRIPT]
    assert texts(browser, ".subject > summary > :first-child") == [*NAMES, "sub-4", "lost"]
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    widths = browser.execute_script("return [...document.images].map(image => image.naturalWidth)")
    assert len(widths) == 6 and min(widths) > 300
    assert browser.get_log("browser") == []
    for link in browser.find_elements("css selector", "#tables a"):
        assert link.get_attribute("href") == (hostile.page.parent / "my #1 report_tables" / link.text).as_uri()


def test_in_a_browser_subjects_can_be_found_and_opened(hostile, browser):
    browser.get(hostile.page.as_uri())
    search, flagged = (browser.find_element("id", name) for name in ("search", "flagged"))
    flagged.click()
    assert texts(browser, ".subject:not([hidden]) > summary > :first-child") == ["lost"]
    flagged.click()
    search.send_keys("SUB-4")
    assert texts(browser, "#count") == ["1 of 5"]
    row = browser.find_element("css selector", ".subject:not([hidden])")
    row.find_element("tag name", "summary").click()
    evidence = hostile.study.free_energy.loc["sub-4"]
    cells = texts(browser, ".subject[open] > summary > *")
    assert cells[1] == evidence.idxmax() and float(cells[2]) == pytest.approx(np.ptp(evidence), abs=0.05)
    drawn = row.find_elements("css selector", "svg")
    assert [svg.get_attribute("aria-label") for svg in drawn] == NAMES and drawn[0].is_displayed()
    assert drawn[0].find_element("css selector", ".observed").get_attribute("d").count("M") == 160


def test_the_methods_cite_what_was_used_and_no_more(hostile, tmp_path):
    text = hostile.page.read_text()
    for words in "5 subjects and 2 models", "8 fits were", "estimated_noise", "Gibbs", f"vbjax {vb.__version__}":
        assert words in text
    assert "Comparing families" in text and "resting state" not in text
    alone = vb.report(vb.fit(line(), line_data()), tmp_path / "fit.html").read_text()
    assert "Laplace approximation" in alone and "Dynamic causal" not in alone and "empirical Bayes" not in alone


def test_priors_are_given_on_their_own_scale():
    model = line(dist.Gamma(2, 3), slope=dist.LogNormal(1, 2), base=0.5, spare=dist.Beta(2, 5))
    assert priors_of(vb.fit(model, line_data())) == {
        "slope": "N(1, 4) on its logarithm",
        "base": "fixed at 0.5",
        "spare": "Beta(concentration1 2, concentration0 5)",
        "precision[y]": "Gamma(shape 2, rate 3)",
    }


def test_a_behavioural_study_from_a_checkpoint_with_visits_and_sampled_checks(tmp_path, monkeypatch):
    monkeypatch.setattr(subjects, "FITS_AT_ONCE", 3)
    monkeypatch.setattr(subjects, "MOST_DRAWN", 2)
    model, design = vb.behaviour.psychometric(-2, 2), vb.Data({}, {"stimulus": np.linspace(-2, 2, 80)})
    truth = {"threshold": 0.2, "width": 0.4}
    data = {(n // 2, n % 2): vb.simulate(model, truth, design, seed=n) for n in range(8)}
    study = vb.fit_many(model, data, checkpoint=tmp_path / "fits")
    check = vb.check(study[3, 1, "model"])
    sampled = {((3, 1), "model"): replace(check, findings={"widths": "The intervals are too narrow."})}
    page = vb.report(study, tmp_path / "report.html", checks=sampled)
    fits, text = table(page, "fits"), page.read_text()
    assert list(zip(fits["subject"], fits["visit"], strict=True)) == list(data)
    assert fits["sampled_log_evidence"].dropna().to_dict() == pytest.approx({7: check.log_evidence})
    assert "The intervals are too narrow." in text and "sampling disagrees" in text
    assert len(table(page, "parameters")) == 16 and text.count("<svg") == 3
    assert "4 subjects (8 visits)" in text and "vb.behaviour.psychometric(low=-2, high=2" in text


def test_fits_to_different_data_have_no_best_and_a_failed_study_still_reports(tmp_path):
    study = vb.Study({("a", seed): vb.fit(line(), line_data(seed)) for seed in (0, 1)})
    assert "fitted to different data" in vb.report(study, tmp_path / "mixed.html").read_text()
    with pytest.warns(vb.FitWarning):
        failed = vb.fit(replace(line(), observe=lambda x, p, u: {"y": p["slope"] * u["x"] / 0}), line_data())
    page = vb.report(vb.Study({("a", "m"): failed, ("b", "m"): "unreadable"}), tmp_path / "none.html")
    assert list(table(page, "failures")["status"]) == ["failed", "not_fitted"] and table(page, "parameters").empty


def test_nothing_is_overwritten_unasked_or_by_a_bad_call(tmp_path):
    study = vb.fit_many({"line": line(), "flat": line(slope=0)}, [line_data(0), line_data(1)])
    page = vb.report(study, tmp_path / "report.html", comparison=vb.compare(study))
    before = page.read_bytes()
    with pytest.raises(FileExistsError, match="overwrite=True"):
        vb.report(study, page)
    with pytest.raises(TypeError, match=r"effects must be the result of vb\.peb"):
        vb.report(study, page, effects=study, overwrite=True)
    with pytest.raises(ValueError, match=r"must end in \.html"):
        vb.report(study, tmp_path)
    assert page.read_bytes() == before and len(table(page, "comparison")) == 2
    vb.report(study, page, overwrite=True)
    assert not (tmp_path / "report_tables" / "comparison.tsv").exists()


@given(name=st.text("=+-@ \t\r\n\"'aé", min_size=1))
@example(name="a\r=1")
def test_any_name_is_one_cell_that_a_spreadsheet_will_not_run(tmp_path_factory, name):
    path = tmp_path_factory.mktemp("table") / "table.tsv"
    write_table(pd.DataFrame({name: [name], "number": [-1.5]}), path)
    with path.open(newline="", encoding="utf-8") as file:
        (heading, _), (cell, number) = csv.reader(file, delimiter="\t")
    assert heading == cell and cell in (name, f"'{name}") and number == "-1.5"
    assert not cell.lstrip().startswith(tuple("=+-@"))


def test_a_notebook_shows_tables_with_names_as_text(hostile):
    for shown, number in (
        (hostile.study, hostile.study["../x", SCRIPT].free_energy),
        (hostile.study["../x", SCRIPT],) * 2,
    ):
        html = shown._repr_html_()
        assert "<script>" not in html and "&lt;script&gt;" in html and "<table" in html
        assert f"{getattr(number, 'free_energy', number):.3f}" in html
