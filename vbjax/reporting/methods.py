"""The methods paragraph, from what the fits and the group results record."""

import platform
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from importlib.metadata import version
from typing import Any

import pandas as pd

import vbjax
from vbjax.core.errors import listed
from vbjax.core.fit import Fit, Result, Status
from vbjax.dcm.result import DCMFit
from vbjax.group.comparison import Comparison
from vbjax.group.effects import Effects
from vbjax.group.empirical_bayes import PEB
from vbjax.group.evidences import people_of
from vbjax.reporting.priors import priors_of
from vbjax.reporting.references import REFERENCES
from vbjax.workflow.families import search_for

# How each kind of model is named, and its source.
KINDS = {
    "DCM": ("dynamic causal models for fMRI", "Friston et al. 2003"),
    "spectral": ("a spectral formulation", "Friston et al. 2014"),
    "Whittle": ("Whittle's likelihood in place of SPM's for the spectra", None),
    "two-state": ("two states in each region", "Marreiros et al. 2008"),
    "nonlinear": ("connections gated by regions", "Stephan et al. 2008"),
    "stochastic": ("random neural fluctuations", None),
    "full Balloon": ("the Balloon model integrated in full", None),
    "behavioural": ("a prediction of responses", None),
    "hierarchical_gaussian_filter": ("the hierarchical Gaussian filter", "Mathys et al. 2011"),
    "own": ("models written for this study", None),
    "GFA": ("group factor analysis", None),
    "MDLAG": ("delayed latents across multiple groups (mDLAG)", "Gokcen et al. 2023"),
}
SEARCHES = {
    "spm": "by the ascent that SPM uses",
    "mode": "by a search for the posterior mode",
    "spm mode": "by the ascent that SPM uses and then a search for the mode, kept where it raised F by over 1 nat",
}


class Census:
    """What the fits of a study have in common."""

    def __init__(self) -> None:
        self.descriptions: dict[Hashable, str] = {}
        self.kinds: dict[str, None] = {}
        self.variants: dict[str, None] = {}
        self.prior_sets: dict[str, None] = {}
        self.procedures: Counter[tuple[str, str, int]] = Counter()  # by version, search and starts
        self.restarted = 0
        self._priors: dict[tuple[Hashable, str], str] = {}
        self._varying: set[tuple[Hashable, str]] = set()

    def add(self, name: Hashable, fit: Any) -> None:
        if not isinstance(fit, Result):
            return
        model, search = getattr(fit, "model", None), fit.settings.get("search", "default")
        if isinstance(fit, DCMFit):
            kind, search = "DCM", " ".join(rule.name for rule in search_for(model, search, None))
            self.variants |= dict.fromkeys(fit.model.variants)
            self.variants |= {"Whittle": None} if fit.model.spectral and fit.model.priors != "spm" else {}
            self.prior_sets[fit.prior_set] = None
        elif isinstance(fit, Fit):
            kind, search = fit.recipe[0] if fit.recipe else "own", "mode" if search == "default" else search
        else:
            kind, search = type(model).__name__, "bound"
        self.kinds[kind] = None
        self.procedures[
            fit.version, "stored" if fit.status is Status.STORED else search, fit.settings.get("starts", 1)
        ] += 1
        self.restarted += "restarted_from" in fit.settings
        if name not in self.descriptions:
            self.descriptions[name] = _description(fit)
        for parameter, text in priors_of(fit).items() if isinstance(fit, Fit) else ():
            if self._priors.setdefault((name, parameter), text) != text:
                self._varying.add((name, parameter))

    def priors(self) -> pd.DataFrame:
        """A row for each parameter and prior, with the models that have it."""
        models = defaultdict(list)
        for (name, parameter), text in self._priors.items():
            models[
                parameter,
                f"differs between subjects; for the first, {text}" if (name, parameter) in self._varying else text,
            ].append(name)
        rows = [
            (*key, "all" if len(names) == len(self.descriptions) else ", ".join(map(str, names)))
            for key, names in models.items()
        ]
        return pd.DataFrame(rows, columns=["parameter", "prior", "models"])


def _description(fit: Any) -> str:
    if type(fit) is not Fit:
        return repr(getattr(fit, "model", ""))
    if fit.recipe:
        name, settings = fit.recipe
        return f"vb.behaviour.{name}({', '.join(f'{key}={value!r}' for key, value in settings.items())})"
    sources = ", ".join(f"{name} ({fit.families.get(name, 'gaussian')})" for name in fit.prediction)
    return f"A model of the user's own, of {sources}"


def methods(
    census: Census, subjects: list[Hashable], comparisons: Mapping[str, Comparison], effects: Mapping[str, Effects]
) -> tuple[str, list[str]]:
    """The paragraph, and the references that it cites."""
    sentences = [
        *_first_level(census, subjects),
        *map(_comparison, comparisons.values()),
        *map(_effects, effects.values()),
    ]
    libraries = ", ".join(f"{name} {version(name)}" for name in ("JAX", "NumPy", "SciPy", "NumPyro"))
    sentences.append(
        f"This report was made with vbjax {vbjax.__version__}, on Python {platform.python_version()} with {libraries}."
    )
    text = " ".join(dict.fromkeys(sentences))
    return text, [reference for citation, reference in sorted(REFERENCES.items()) if citation in text]


def _named(kinds: Iterable[str]) -> str:
    names = (KINDS.get(kind, (f"the {kind.replace('_', ' ')} model", None)) for kind in kinds)
    return " and ".join(words + f" ({source})" * bool(source) for words, source in names)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def headcount(subjects: list[Hashable]) -> str:
    people = people_of(subjects).nunique()
    return counted(people, "subject") + f" ({counted(len(subjects), 'visit')})" * (people < len(subjects))


def _first_level(census: Census, subjects: list[Hashable]) -> Iterator[str]:
    if not census.kinds:
        return
    models = counted(len(census.descriptions), "model")
    yield f"The study has {headcount(subjects)} and {models}, using {_named(census.kinds)}."
    if census.variants:
        yield f"The DCMs include variants with {_named(census.variants)}."
    for (release, search, starts), count in census.procedures.items():
        fits = f"{counted(count, 'fit')} {'was' if count == 1 else 'were'}"
        best_of = f", taking the best of {starts} starts" * (starts > 1)
        if search == "stored":
            yield f"{fits} read from files that SPM had estimated."
        elif search == "bound":
            yield f"{fits} made in vbjax {release} by maximising a variational bound on the evidence{best_of}."
        else:
            scheme = f"variational Laplace (Friston et al. 2007), {SEARCHES[search]}"
            yield f"{fits} made in vbjax {release} by {scheme}{best_of}."
    if census.restarted:
        yield f"Of these, {census.restarted:,} had stopped short, and were started again from another model's solution."
    if census.prior_sets:
        yield f"The DCMs have the prior set {listed(census.prior_sets)}."
    if not census.priors().empty:
        yield "The priors are in the table below."


def _comparison(result: Comparison) -> str:
    method = "Gibbs sampling" if result.method == "gibbs" else "the variational approximation"
    return (
        f"Models were compared in {counted(len(result.log_evidence), 'subject')} by their free energies, under fixed "
        f"effects and under random effects (Stephan et al. 2009) by {method}, with protected exceedance probabilities "
        "(Rigoux et al. 2014)" + ", and by family (Penny et al. 2010)" * (result.families is not None) + "."
    )


def _effects(group: Effects) -> str:
    covariates = f", testing {listed(group.covariates[1:])}" * (len(group.covariates) > 1)
    text = (
        f"Group effects on {counted(len(group.parameters), 'parameter')} were estimated by parametric empirical Bayes "
        f"(Friston et al. 2016){covariates}"
    )
    if not isinstance(group, PEB):
        return f"{text}, and averaged over reduced models."
    variances = "SPM's prior" if group.priors == "spm" else "a wide prior"
    return f"{text}, under {variances} on the variances between subjects. {group.design.centring}"
