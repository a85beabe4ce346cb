"""The report's sections on the group: comparisons of models, and effects."""

import base64
import io
from typing import NamedTuple

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure

from vbjax.group.comparison import Comparison
from vbjax.group.effects import Effects
from vbjax.group.empirical_bayes import PEB
from vbjax.group.evidences import some
from vbjax.plot import comparisons, evidences, group_effects
from vbjax.reporting.methods import counted
from vbjax.reporting.tables import Grid

DOTS_PER_INCH, SHOWN_DOTS_PER_INCH = 140, 90
MOST_MODELS_DRAWN, MOST_EFFECTS_DRAWN, MOST_COVARIATES_DRAWN, MOST_REGIONS_DRAWN = 64, 80, 6, 10
COMPARISON_COLUMNS = {
    "model": "Model",
    "family": "Family",
    "relative": "Summed log evidence, less the best",
    "probability": "Fixed-effects probability",
    "best_in": "Best in",
    "frequency": "Frequency",
    "frequency_sd": "SD",
    "exceedance": "Exceedance",
    "protected_exceedance": "Protected exceedance",
}
EFFECT_COLUMNS = {
    "covariate": "Covariate",
    "parameter": "Parameter",
    "mean": "Mean",
    "sd": "SD",
    "lower": "2.5%",
    "upper": "97.5%",
    "probability": "P(this sign)",
    "inclusion": "P(present)",
}


class Picture(NamedTuple):
    png: str  # in base 64
    width: int
    caption: str

    @classmethod
    def of(cls, figure: Figure, caption: str) -> "Picture":
        stream = io.BytesIO()
        try:
            figure.savefig(stream, format="png", dpi=DOTS_PER_INCH)
        finally:
            plt.close(figure)
        width = round(figure.get_figwidth() * SHOWN_DOTS_PER_INCH)
        return cls(base64.b64encode(stream.getvalue()).decode(), width, caption)


class Section(NamedTuple):
    title: str
    text: str
    cautions: list[str]
    pictures: list[Picture]
    grids: list[Grid]
    table: pd.DataFrame


def comparison_section(title: str, result: Comparison) -> Section:
    protected, commonest = result.protected_exceedance, result.frequency.idxmax()
    text = (
        f"In {counted(len(result.log_evidence), 'subject')}, the commonest model is {commonest}, with a protected "
        f"exceedance probability of {protected[commonest]:.3f}. The risk that the models' "
        f"frequencies differ only by chance is {result.omnibus_risk:.2g}."
    )
    cautions = [f"Left out for want of an evidence: {some(result.dropped)}."] * bool(result.dropped)
    pictures = [Picture.of(comparisons.comparison(result), "Comparison of the models.")]
    tables = [result.summary().reset_index()]
    if result.families is not None:
        pictures.append(Picture.of(comparisons.families(result), "Comparison of the families."))
        tables.append(result.families.summary().reset_index())
    if len(protected) <= MOST_MODELS_DRAWN:
        pictures.append(Picture.of(evidences.evidence(result.log_evidence), "Each subject's log evidences."))
    grids = [Grid.of(table.sort_values("frequency", ascending=False), COMPARISON_COLUMNS) for table in tables]
    joined = pd.concat(tables)
    first = [name for name in ("model", "family") if name in joined]
    return Section(title, text, cautions, pictures, grids, joined[[*first, *joined.columns.drop(first)]])


def effects_section(title: str, group: Effects) -> Section:
    table, covariates = group.summary().reset_index(), group.covariates[:MOST_COVARIATES_DRAWN]
    clear = (table["lower"] > 0) | (table["upper"] < 0)
    text = (
        f"Of {counted(len(table), 'effect')}, the 95% interval excludes zero for {clear.sum()}. Effects are per unit "
        "of each covariate, in the space where the parameters' priors are Gaussian."
    )
    cautions, pictures = [], []
    if isinstance(group, PEB):
        text += f" {group.design.centring}"
        cautions += ["The variances between subjects did not converge."] * (not group.converged)
        if group.priors == "spm" and group.held_down:
            cautions.append(
                f"People differ more than SPM's prior expects in {some(group.held_down)}, so those intervals may be "
                "too narrow."
            )
    if len(group.parameters) <= MOST_EFFECTS_DRAWN:
        caption = "Posterior means and 95% intervals; those that include zero are grey."
        pictures.append(Picture.of(group_effects.effects(group, covariates), caption))
    axes = group.first_level.layout.axes
    text += " A connection is written [target, source]." * ("A" in axes)
    if {"A", "B", "C"} <= axes.keys() and len(axes["A"][0]) <= MOST_REGIONS_DRAWN:
        pictures += [
            Picture.of(group_effects.effect_network(group, name), f"{name}, on the network.") for name in covariates
        ]
    return Section(title, text, cautions, pictures, [Grid.of(table, EFFECT_COLUMNS)], table)
