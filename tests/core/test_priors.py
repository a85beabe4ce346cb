import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import vbjax as vb
from tests.support import line
from vbjax.core.priors import convert


def test_every_gaussian_form_becomes_one_belief_in_the_users_order():
    pair = np.array([[2.0, 0.5], [0.5, 1.0]])
    prior, densities = convert(
        {
            "z": vb.Normal([1, 2], [3, 0]),
            "fixed": 7,
            "copies": dist.LogNormal(1.0, 2.0).expand([2]),
            "event": dist.Normal(jnp.zeros(2), 1.0).to_event(1),
            "pairs": dist.MultivariateNormal(jnp.ones(2), pair).expand([2]),
        }
    )
    assert not densities
    assert prior.labels[:3] == ["z[0]", "copies[0]", "copies[1]"]
    np.testing.assert_allclose(prior.vector, [1, 2, 7, 1, 1, 0, 0, 1, 1, 1, 1])
    np.testing.assert_allclose(np.diag(prior.covariance)[:5], [9, 4, 4, 1, 1])
    np.testing.assert_allclose(prior.covariance[5:, 5:], np.kron(np.eye(2), pair))
    assert prior.covariance[1, 2] == 0


def test_summaries_follow_a_chain_of_transforms():
    chain = [dist.transforms.ExpTransform(), dist.transforms.AffineTransform(1.0, -2.0)]
    prior, _ = convert({"w": dist.TransformedDistribution(dist.Normal(0.3, 0.5), chain)})
    found = prior.layout.link("w").marginals(prior.mean["w"], prior.covariance, 0.9)
    exact = stats.lognorm(0.5, scale=np.exp(0.3))
    np.testing.assert_allclose(found, [1 - 2 * exact.mean(), 2 * exact.std(), *(1 - 2 * exact.ppf([0.5, 0.95, 0.05]))])


def test_a_prior_on_the_simplex_is_summarised_there():
    model = vb.Model(
        observe=lambda x, p, u: {"y": p["shares"]},
        priors={"shares": dist.Dirichlet(jnp.ones(3))},
        sources={"y": vb.Gaussian(1e4)},
    )
    summary = vb.fit(model, vb.Data({"y": [[0.2, 0.3, 0.5]]})).summary()
    np.testing.assert_allclose(summary["mean"], [0.2, 0.3, 0.5], atol=2e-3)


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (dist.Bernoulli(0.5), "discrete"),
        (dist.Laplace(0, 1), "kink"),
        (vb.Normal(0, -1), "negative"),
        ("one", "real numbers"),
        (np.nan, "finite"),
    ],
)
def test_a_bad_prior_is_named(prior, message):
    with pytest.raises(ValueError, match=f"prior of 'slope'.*{message}"):
        line(slope=prior)


@pytest.mark.parametrize("precision", [0, -1.0, np.inf, dist.Normal(1, 1), [1, 2]])
def test_a_bad_precision_is_refused(precision):
    with pytest.raises(ValueError, match="precision"):
        vb.Gaussian(precision)


def test_a_model_prints_its_priors():
    model = line(
        rate=vb.LogitNormal(0, 1.5), gain=dist.Gamma(2, 3).expand([2]), fixed=[1, 2], wide=vb.Normal(np.zeros(20))
    )
    assert repr(model).splitlines() == [
        "Model (static) of y (Gaussian)",
        "  slope: Normal(loc=0, scale=2)",
        "  base: Normal(loc=0, scale=1)",
        "  rate: LogitNormal(loc=0, scale=1.5)",
        "  gain: ExpandedDistribution(Gamma(concentration=2, rate=3))",
        "  fixed: fixed at [1, 2]",
        "  wide: Normal(loc=an array of shape (20,), scale=1)",
    ]
