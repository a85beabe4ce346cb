"""Every kind of DCM goes through a checkpoint and into a report."""

import numpy as np
import pandas as pd
import pytest

import vbjax as vb
from tests.dcm.spectral import resting
from tests.support import INPUTS, REGIONS, TRUTH, events, network, recording
from vbjax.reporting.priors import priors_of
from vbjax.reporting.traces import traces_of


def responding():
    model, trials = network(choices={"go": ["V5"]}), pd.DataFrame({"onset": np.arange(8.0, 300, 7)})
    design = vb.dcm.design(REGIONS, 160, 2.0, events(), inputs=INPUTS, responses=trials.assign(go=0.0))
    return model, vb.simulate(model, TRUTH, design, snr=2)


CASES = {
    "runs": (lambda: (network(), [recording(0), recording(1)]), "N(0, 0.25) on its artanh", REGIONS),
    "behavioural": (responding, "a prediction of responses", [*REGIONS, "go"]),
    "spectral": (lambda: (resting.network(), resting.resting()), "A DCM for resting state fMRI", REGIONS),
    "stochastic": (lambda: (network(stochastic=True), recording()), "state_precision", REGIONS),
}


@pytest.mark.parametrize(("build", "words", "series"), CASES.values(), ids=CASES)
def test_a_variant_is_stored_and_reported(build, words, series, tmp_path):
    model, data = build()
    vb.fit_many(model, [data], checkpoint=tmp_path)
    model, data = build()
    study = vb.fit_many(model, [data], checkpoint=tmp_path)
    fit = study[0, "model"]
    assert study.reused == 1 and words in vb.report(study, tmp_path / "report.html").read_text()
    assert [trace.name for trace in traces_of(fit).traces] == series
    assert set(priors_of(fit)) >= {"A", "transit"}
    written = pd.read_csv(tmp_path / "report_tables" / "parameters.tsv", sep="\t")
    np.testing.assert_allclose(written["mean"], fit.summary()["mean"])
