import numpy as np
import pytest
from scipy import stats

import vbjax as vb
from benchmarks import group_agreement
from examples import laterality


def test_from_spms_posteriors(reference):
    gaps = group_agreement.agreement(reference)
    assert gaps["counts"] < 0.05
    assert gaps["PEB means, in sd"] < 0.1
    assert gaps["PEB sd, relative"] < 0.05
    assert gaps["PEB F"] < 1
    assert gaps["leave-one-out, r with SPM"] > 0.99


@pytest.mark.xfail(strict=True, reason="38 of SPM's 1,680 reduced evidences are further than 0.01 from the closed form")
def test_every_reduced_evidence_is_within_a_hundredth_of_spms(reference):
    ours = vb.reduce(group_agreement.spm_estimates(reference), laterality.MODELS).relative
    np.testing.assert_allclose(ours, np.load(reference / "spm/laterality_group.npz")["reduced_F"], atol=0.01, rtol=0)


def test_reduced_evidences_are_the_density_ratio_and_spms_but_for_its_rounding(reference):
    fits, models = (
        group_agreement.spm_estimates(reference),
        vb.io.read_gcm(reference / "laterality/GCM_templates.mat").models,
    )
    reduced = vb.reduce(fits, models)
    np.testing.assert_array_equal(reduced.relative, vb.reduce(fits, laterality.MODELS).relative)
    for subject, fit in fits.items():
        for name, prior in list(reduced[subject].priors.items())[1:]:
            off = ~np.isin(fit.prior.free, prior.free)
            mean, covariance = fit.posterior.vector[fit.prior.free][off], fit.posterior.covariance[off][:, off]
            ratio = stats.multivariate_normal.logpdf(mean, cov=covariance) - off.sum() * stats.norm.logpdf(0)
            assert reduced[subject][name].free_energy - fit.free_energy == pytest.approx(ratio, abs=1e-5)
    # SPM's worst entry moves by 0.09 when its inputs are stored as sparse matrices instead of full ones.
    gaps = np.abs(reduced.relative.to_numpy() - np.load(reference / "spm/laterality_group.npz")["reduced_F"])
    assert (gaps < 0.01).mean() > 0.97
    assert gaps.max() < 0.11


def test_our_own_fits_reach_the_published_conclusion(reference):
    folders = sorted((reference / "laterality" / "GLM").glob("sub-*"))
    data = {folder.name: vb.io.read_spm(folder, laterality.REGIONS, slice_times=3.6) for folder in folders}
    design = laterality.covariates(reference / "laterality", list(data))
    group, comparison, largest, prediction = laterality.analyse(data, design, "spm")
    assert largest == "B[rdF,rdF,Words]"
    assert group.effects["LI"]["B"][3, 3, 2] == group.summary().loc["LI", "mean"].max()
    probability = comparison.probability.set_axis(range(1, 29))
    assert probability["LI"].idxmax() == 15
    assert set(probability["intercept"].nlargest(2).index) == {1, 4}
    assert prediction.correlation > 0.3
