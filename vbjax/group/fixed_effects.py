"""One model for everybody: summed evidences, and Bayes factors in Kass and Raftery's (1995) words."""

import numpy as np
import pandas as pd
from scipy.special import softmax

from vbjax.core.arrays import Floats

LABELS = {"weak": 1, "positive": 3, "strong": 20, "very strong": 150}


def label(log_bayes_factor: float) -> str:
    """The strength of the evidence, for whichever side it favours."""
    return [name for name, least in LABELS.items() if abs(log_bayes_factor) >= np.log(least)][-1]


def fixed_effects(log_evidence: pd.Series, prior: Floats) -> pd.DataFrame:
    """`bayes_factor` and `against` are the best one's evidence over each."""
    deficit = log_evidence.max() - log_evidence
    with np.errstate(over="ignore"):
        return pd.DataFrame(
            {
                "log_evidence": log_evidence,
                "relative": 0.0 - deficit,
                "rank": deficit.rank(method="min").astype(int),
                "probability": softmax(np.log(prior) - deficit.to_numpy()),
                "bayes_factor": np.exp(deficit),
                "against": [label(gap) if gap else "best" for gap in deficit],
            }
        )
