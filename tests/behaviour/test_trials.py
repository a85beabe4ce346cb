from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import vbjax as vb
from vbjax import behaviour


@pytest.fixture
def trials():
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "subjID": np.repeat(["b", "a"], 30),
            "trial": np.tile(np.arange(30), 2),
            "choice": random.integers(0, 2, 60),
            "outcome": random.integers(0, 2, 60),
            "note": "text",
        }
    )


def evidences(table, **options):
    return vb.fit_trials(behaviour.q_learning(), table, progress=False, **options).free_energy.sort_index()


@pytest.mark.parametrize(
    "retype",
    [
        lambda t: t.assign(choice=t.choice + 1),
        lambda t: t.assign(choice=np.where(t.choice, np.resize([" right", "Right"], 60), "left")),
        lambda t: t.assign(choice=pd.Categorical(np.where(t.choice, "x", "y"))),
        lambda t: t.sample(frac=1, random_state=0),
        lambda t: t.astype(str),
        lambda t: t.rename(columns=str.upper),
        lambda t: t.convert_dtypes().reindex(range(63)),
    ],
)
def test_a_table_as_users_type_it_gives_the_clean_result(trials, retype):
    np.testing.assert_allclose(evidences(retype(trials)), evidences(trials), atol=1e-8)


def test_the_mapping_is_stated_and_made_once_for_everyone(capsys):
    table = pd.DataFrame({"subject": [1, 1, 2, 2], "stimulus": [0, 1, 0, 1], "choice": [1, 1, 1, 2]})
    study = vb.fit_trials(behaviour.psychometric(0, 1), table)
    assert "Choices: 1 is no, 2 is yes." in capsys.readouterr().err
    np.testing.assert_array_equal(study[1, "model"].data["choice"], [0, 0])


@pytest.mark.parametrize("choices", [[1, 1], ["left", "right"]])
def test_an_ambiguous_coding_needs_options(choices):
    data = vb.Data({"choice": choices}, {"stimulus": [0, 1]})
    with pytest.raises(ValueError, match=r"Cannot tell which.*options="):
        vb.fit(behaviour.psychometric(0, 1), data)
    fit = vb.fit(behaviour.psychometric(0, 1, options=["other" if choices[0] == 1 else "right", choices[0]]), data)
    assert fit.data["choice"][0] == 1


def test_missed_trials_hold_the_values_and_keep_their_place(trials):
    missed = trials.assign(choice=trials.choice.where(trials.trial % 5 != 2))
    np.testing.assert_allclose(evidences(missed), evidences(missed.dropna()), atol=1e-8)
    fit = vb.fit_trials(behaviour.q_learning(), missed, progress=False)["a", "model"]
    assert (fit.held_steps, len(fit.prediction["choice"])) == (6, 30)


def test_blocks_become_runs_when_trial_numbers_restart(trials):
    blocks = trials.assign(block=trials.trial // 20, trial=trials.trial % 20)
    data = behaviour.prepare(behaviour.q_learning(), blocks)
    assert data["a"].run_lengths == (20, 10)
    assert list(behaviour.prepare(behaviour.q_learning(), blocks, visit="block")) == [
        ("b", 0),
        ("b", 1),
        ("a", 0),
        ("a", 1),
    ]
    with pytest.raises(ValueError, match="'b' has trial 0 more than once"):
        evidences(blocks.drop(columns="block"))


def test_an_all_missing_subject_is_named_and_the_others_finish(trials):
    with pytest.warns(vb.FitWarning, match="a, model: Source 'choice' is all missing"):
        found = evidences(trials.assign(choice=trials.choice.where(trials.subjID == "b")))
    assert found["model"].notna().tolist() == [False, True]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.drop(columns="subjID"), "no column of subjects.*subject=.*'trial'"),
        (lambda t: t.drop(columns="choice"), "no column for 'choice'"),
        (lambda t: t.drop(columns="outcome"), "Unknown input 'reward'"),
        (lambda t: t.assign(outcome="1,5"), "'reward'.*'1,5'"),
        (lambda t: t.assign(choice=t.trial % 3), "2 options, but the choices are 0, 1, 2"),
        (lambda t: t.assign(subjID=t.subjID.where(t.trial != 4)), "'subject' is empty in row 4"),
    ],
)
def test_a_bad_table_is_explained(trials, change, message):
    with pytest.raises(ValueError, match=message):
        evidences(change(trials))


@pytest.mark.parametrize(
    ("file", "model", "subjects"),
    [
        ("bandit2arm", behaviour.q_learning(), 20),
        ("bandit4arm", behaviour.q_learning(4, rates=2), 10),
        ("prl_multipleB", behaviour.q_learning(), 3),
        ("dd", behaviour.delay_discounting(), 20),
        ("choiceRT", behaviour.drift_diffusion("condition"), 5),
    ],
)
def test_published_tables_fit_as_they_are(reference, file, model, subjects):
    study = vb.fit_trials(model, pd.read_csv(reference / f"files/behaviour/{file}_exampleData.txt", sep="\t"))
    assert study.converged["model"].sum() == subjects
    table = vb.diagnose(study)
    assert table.filter(regex=r"^accuracy").mean().item() > (0.3 if file == "bandit4arm" else 0.55)


def test_the_model_that_cares_about_the_coding_decides_it(trials):
    table = trials.assign(choice=np.where(trials.choice, "green", "red"))
    models = {"q": behaviour.q_learning(), "hgf": behaviour.hierarchical_gaussian_filter(options=["red", "green"])}
    np.testing.assert_array_equal(behaviour.prepare(list(models.values()), table)["b"]["choice"], trials.choice[:30])
    with pytest.raises(ValueError, match="read the table differently"):
        behaviour.prepare([models["hgf"], behaviour.q_learning(options=["green", "red"])], table)


def test_counterbalanced_runs_line_up_across_subjects():
    model = behaviour.psychometric(0, 9, per_run=["threshold"])
    table = pd.DataFrame(
        {"subject": list("aabb"), "Block": [1, 2, 2, 1], "Stimulus": [1, 2, 2, 1], "choice": [0, 1, 1, 0]}
    )
    assert [own["stimulus"].tolist() for own in behaviour.prepare(model, table).values()] == [[1, 2], [1, 2]]
    with pytest.raises(ValueError, match="'b' has only the runs 2"):
        behaviour.prepare(model, table[:3])
    with pytest.raises(ValueError, match="name the column of runs"):
        behaviour.prepare(model, table.drop(columns="Block"))


def test_blank_gains_are_zero_and_misspelt_names_are_refused(trials):
    table = trials.assign(gain=trials.outcome.replace(0, np.nan), loss=trials.outcome.map({0: 0})).drop(
        columns="outcome"
    )
    np.testing.assert_allclose(evidences(table), evidences(trials))
    with pytest.raises(ValueError, match=r"'rewards'.*Did you mean 'reward'"):
        evidences(trials, columns={"rewards": "trial"})
    with pytest.raises(ValueError, match="'reward' is missing at every step"):
        evidences(trials.assign(outcome=np.nan))


@pytest.mark.parametrize(
    ("column", "values", "cause"),
    [("subject", ["s1", "S1"], "differ only in letter case"), ("trial", ["2", "#REF!"], "'#REF!' in row 1")],
)
def test_a_slip_does_not_split_a_subject_or_reorder_trials(column, values, cause):
    table = pd.DataFrame({"subject": "s1", "choice": [1, 2], "reward": [0, 1], column: values})
    with pytest.raises(ValueError, match=cause):
        vb.behaviour.prepare(vb.behaviour.q_learning(), table)


def test_a_diffusion_of_ones_own_reads_choices_and_times_as_the_ready_one_does():
    table = pd.DataFrame({"subject": 1, "response": [2, 1, None], "RT": [0.5, 0.7, None]})
    ready = behaviour.drift_diffusion()
    for model in ready, replace(ready, prepare=None):
        (data,) = behaviour.prepare(model, table, columns={"choice": "response"}).values()
        np.testing.assert_array_equal(data["response"], [[1, 0.5], [0, 0.7], [np.nan, np.nan]])
        with pytest.raises(ValueError, match="choices alone cannot be compared with a diffusion"):
            behaviour.prepare([behaviour.q_learning(), model], table, columns={"choice": "response"})
