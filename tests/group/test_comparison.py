import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import vbjax as vb
from benchmarks.group_agreement import stored_comparison
from tests.support import DATA, line, line_data
from vbjax.group import frequencies

CASE = json.loads((DATA / "case11_group_bmc.json").read_text())
VBA, INDEPENDENT = CASE["vba"], CASE["independent"]
AS_VBA = {"method": "variational", "prior_counts": "vba"}
FAMILIES = {"one": [0], "rest": [1, 2, 3]}
ANALYSES = {
    "plain": ("L", {"prior_counts": "vba"}),
    "unit_prior": ("L", {}),
    "with_families": ("L", {"prior_counts": "vba", "families": FAMILIES}),
    "many_models": ("L_many", {"prior_counts": "vba"}),
}


def close(ours, theirs, tolerance):
    np.testing.assert_allclose(ours, theirs, atol=tolerance, rtol=0)


@pytest.mark.parametrize("name", ANALYSES)
def test_the_variational_method_is_vbas(name):
    (table, options), theirs, exact = ANALYSES[name], VBA[name], INDEPENDENT[name]
    result = vb.compare(CASE[table], method="variational", **options)
    for ours, key in (result.counts, "counts"), (result.attribution, "attributions"), (result.free_energy, "F"):
        close(ours, theirs[key], 1e-4)
    close(result.frequency, theirs["Ef"], 1e-4)
    close(result.frequency_sd**2, theirs["Vf"], 1e-4)
    close(result.omnibus_risk, exact["bor"], 1e-4)
    close(result.exceedance, exact["ep"], 1e-5)
    if result.families:
        close(result.families.counts, theirs["families"]["counts"], 1e-4)
        close(result.families.exceedance, exact["family_ep"], 1e-5)
    else:
        close(result.protected_exceedance, exact["pxp"], 1e-5)


@pytest.mark.parametrize("name", ["plain", "unit_prior", "with_families"])
def test_sampling_gives_the_sum_over_all_assignments(name):
    result = vb.compare(CASE["L"], **ANALYSES[name][1])
    close(result.frequency, INDEPENDENT[name]["exact_Ef"], 0.01)
    evidence, _ = frequencies.sampled_log_evidence(np.array(CASE["L"]), result.prior_counts.to_numpy(), 0)
    close(evidence, INDEPENDENT[name]["exact_log_evidence"], 0.1)


def test_between_groups():
    table = pd.DataFrame(CASE["L_group1"] + CASE["L_group2"])
    groups = pd.Series(["a"] * 14 + ["b"] * 12).sample(frac=1, random_state=0)
    close(vb.compare_groups(table, groups, **AS_VBA).probability_same, VBA["between_groups"]["p"], 1e-4)
    sampled = vb.compare_groups(table, groups, prior_counts="vba")
    close(sampled.probability_same, INDEPENDENT["between_groups"]["exact_p"], 0.02)
    close(sampled.frequency["b"], INDEPENDENT["between_groups"]["group2"]["exact_Ef"], 0.01)


def test_between_conditions():
    tables = {name: pd.DataFrame(np.array(CASE["L_conditions"])[..., at]) for at, name in enumerate(["on", "off"])}
    by_visit = pd.concat(tables).swaplevel().sample(frac=1, random_state=0)
    for evidences in tables, by_visit:
        result = vb.compare_conditions(evidences, **AS_VBA)
        close(np.sort(result.counts), np.sort(INDEPENDENT["between_conditions"]["counts"]), 1e-2)
        close(result.families.protected_exceedance["same"], VBA["between_conditions"]["pxp"], 1e-3)
    with pytest.raises(ValueError, match="subjects 3 are in only one"):
        vb.compare_conditions(by_visit.drop((3, "on")))


def test_the_default_finds_no_winner_among_many_models_that_do_not_differ():
    result = vb.compare(np.random.default_rng(0).normal(0, 0.3, (12, 200)))
    assert result.exceedance.max() < 0.02
    close(result.frequency, 1 / 200, 2e-4)


def test_fixed_effects_use_the_usual_words_and_weigh_families_equally():
    odds = {"best": 1, "a": 2.9, "b": 3.1, "c": 20.1, "d": 151}
    table = pd.DataFrame([-np.log(list(odds.values())) / 2] * 2, columns=list(odds)) - 1e5
    result = vb.compare(table)
    assert list(result.fixed.against) == ["best", "weak", "positive", "strong", "very strong"]
    assert list(result.fixed["rank"]) == list(result.ranks.iloc[0]) == [1, 2, 3, 4, 5]
    assert result.bayes_factor("c", "best")[1:] == (pytest.approx(1 / 20.1), "best", "strong")
    families = vb.compare(table * 0, families={"one": ["best"], "four": list("abcd")}).families
    close(families.fixed.probability, 0.5, 1e-12)
    close(families.frequency, 0.5, 0.02)


@given(st.integers(0, 10**6), st.integers(1, 12), st.integers(2, 11), st.sampled_from([0.5, 5, 1e4]))
def test_order_and_offsets_change_nothing(seed, subjects, models, scale):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(0, scale, (subjects, models)))
    moved = table.add(random.normal(0, 1e3, subjects), axis=0).iloc[random.permutation(subjects)]
    moved = moved.iloc[:, random.permutation(models)]
    for method in "gibbs", "variational":
        first, second = (vb.compare(own, method=method, draws=3000) for own in (table, moved))
        close(first.exceedance, second.exceedance.sort_index(), 1e-6)
        close(first.attribution, second.attribution.loc[table.index, table.columns], 1e-6)
        close([first.frequency.sum(), first.protected_exceedance.sum(), *first.attribution.sum(axis=1)], 1, 1e-9)


@given(st.floats(0.01, 3000), st.floats(1, 3000))
def test_exceedance_of_two_is_a_beta_tail(first, second):
    close(frequencies.exceedance(np.array([first, second]))[0], stats.beta.sf(0.5, first, second), 1e-8)


def test_visits_are_not_people():
    table = pd.DataFrame(CASE["L"], pd.MultiIndex.from_product([range(10), ["x", "y"]]))
    with pytest.raises(ValueError, match="two visits are not two people"):
        vb.compare(table)
    close(vb.compare(table, visits="sum").log_evidence, np.reshape(CASE["L"], (10, 2, 4)).sum(axis=1), 1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"families": {"a": [0], "b": [1, 2]}}, "none for 3"),
        ({"families": {"a": [0, 1], "b": [1, 2, 3]}}, "several for 1"),
        ({"families": {"a": [0], "b": [1, 2, 7]}}, "Unknown model 7"),
        ({"prior_counts": {0: 1}}, "positive number for each"),
        ({"method": "gibs"}, "Did you mean 'gibbs'"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        vb.compare(CASE["L"], **options)


def test_failed_and_incomparable_fits_are_never_passed_over():
    study = vb.fit_many({"line": line(), "flat": line(slope=0)}, {name: line_data(ord(name)) for name in "abc"})
    broken = vb.Study(study.entries | {("b", "flat"): "unreadable"})
    with pytest.raises(ValueError, match=r"no finite evidence for \('b', 'flat'\)"):
        vb.compare(broken)
    with pytest.warns(vb.FitWarning, match="Left out.*'b'"):
        assert vb.compare(broken, drop_failed=True).dropped == ("b",)
    with pytest.raises(ValueError, match="of 'b' were fitted to different data"):
        vb.compare(vb.Study(study.entries | {("b", "flat"): study["a", "flat"]}))
    with pytest.warns(vb.FitWarning, match=r"did not converge: \('c', 'line'\)"):
        vb.compare(vb.Study(study.entries | {("c", "line"): replace(study["c", "line"], status=vb.Status.STALLED)}))


def test_spms_relative_and_older_evidences_are_refused_beside_ours(reference):
    stored = {n: vb.io.read_dcm(reference / f"files/language/DCM_m{n}.mat").fit for n in range(1, 5)}
    assert list(vb.compare(stored).fixed["rank"]) == [1, 3, 2, 4]
    old = vb.io.read_dcm(reference / "files/attention/DCM_spm12_bwd.mat").fit
    for fit, message in (stored[1], "relative"), (stored[2], "relative"), (old, "define F differently"):
        ours = replace(fit, status=vb.Status.CONVERGED, free_energy=-4000.0, settings={})
        with pytest.raises(ValueError, match=message):
            vb.compare({"theirs": fit, "ours": ours})


def test_spms_stored_comparisons(reference):
    pair = {name: vb.io.read_dcm(reference / f"files/attention/DCM_mod_{name}.mat").fit for name in ("bwd", "fwd")}
    close(vb.compare(pair).fixed.probability, [0.2236, 0.7764], 5e-5)

    theirs = stored_comparison(reference, "BMS_families.mat")
    partition = {family: np.flatnonzero(theirs["family"]["partition"] == family).tolist() for family in (1, 2)}
    result = vb.compare(theirs["F"], families=partition)
    for ours, level in (result, "model"), (result.families, "family"):
        close(ours.frequency, theirs[level]["exp_r"], 0.01)
        close(ours.exceedance, theirs[level]["xp"], 0.01)

    result = vb.compare(stored_comparison(reference, "BMS_576_models.mat")["F"])
    close(result.omnibus_risk, 1, 1e-6)
    close(result.protected_exceedance, 1 / 576, 1e-6)
    assert result.exceedance.idxmax() == 23
    close(result.exceedance.max(), 0.0924, 0.015)
