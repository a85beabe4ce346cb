"""The models and the regions that a study file describes."""

from inspect import Parameter, signature
from itertools import chain, combinations
from typing import Any

from vbjax.core.errors import require_known
from vbjax.dcm import switches
from vbjax.dcm.model import DCM
from vbjax.io.regions import Region
from vbjax.pipeline.findings import Findings
from vbjax.pipeline.settings import MOST_REGIONS, Network, RegionSection, Settings, section

ONLY_MODEL, ALL_CONNECTIONS = "model", ["all"]
COMMON_OPTIONS = ("lapse", "per_run", "options")


def region_names(settings: Settings) -> tuple[str, ...]:
    return tuple(settings.network.regions or settings.top.regions)


def regions(settings: Settings, findings: Findings) -> dict[str, Region]:
    """Those that are sound. Their paths may still hold {subject}."""
    found = {}
    for name in region_names(settings):
        with findings.at(f"[regions.{name}]"):
            require_known([name], settings.top.regions, "region", "[regions]")
            before = len(findings.faults)
            given = section(RegionSection, settings.top.regions[name], f"regions.{name}", findings).given()
            if len(findings.faults) == before:
                found[name] = Region(**given)
    return found


def dcms(settings: Settings, findings: Findings) -> tuple[dict[str, DCM], list[str]]:
    """The models that are sound, and the inputs that any model names."""
    names = region_names(settings)
    if not 0 < len(names) <= MOST_REGIONS:
        findings.fault("[network] regions", f'List from 1 to {MOST_REGIONS} regions, as in regions = ["V1", "V5"].')
        return {}, []
    models, inputs = {}, []
    for name, given in (settings.top.models or {ONLY_MODEL: {}}).items():
        place, before = f"[models.{name}]" if settings.top.models else "[network]", len(findings.faults)
        own = section(Network, given, f"models.{name}", findings).given()
        if "regions" in own:
            findings.fault(place, "Models are compared on the same data, so regions belong in [network].")
        options = settings.network.given() | own
        options.update(regions=names, spectral=settings.top.kind == "spectral")
        if options.get("connections") == ALL_CONNECTIONS:
            options["connections"] = [f"{one} <-> {other}" for one, other in combinations(names, 2)]
        inputs += [*options.get("drives", {}), *options.get("modulations", {})]
        _check_parts(options, place, findings)
        if len(findings.faults) == before:
            with findings.at(place):
                changes = options.pop("prior_changes", {})
                models[name] = DCM(**options).with_priors(changes=changes)
    return models, list(dict.fromkeys(inputs))


def _check_parts(options: dict[str, Any], place: str, findings: Findings) -> None:
    """Each arrow and each driven region by itself, since the model stops at its first fault."""
    names = options["regions"]
    changed = [*options.get("modulations", {}).values(), *options.get("gates", {}).values()]
    for arrow in chain(options.get("connections", []), *changed):
        with findings.at(place):
            switches.connected([arrow], names)
    for driven in chain(*options.get("drives", {}).values()):
        with findings.at(place):
            require_known([driven], names, "region", "drives")


def behavioural(settings: Settings, findings: Findings) -> dict[str, Any]:
    from vbjax.behaviour.models import READY

    if not settings.top.models:
        findings.fault("[models]", 'Give at least one, such as [models.learner] with model = "q_learning".')
    models = {}
    for name, given in settings.top.models.items():
        place, before = f"[models.{name}]", len(findings.faults)
        with findings.at(place):
            if not isinstance(given, dict) or "model" not in given:
                raise ValueError('Name a ready model, as in model = "q_learning".')
            options = dict(given)
            require_known([kind := str(options.pop("model"))], READY, "model", "the ready models")
            changes = options.pop("prior_changes", {})
            own = signature(READY[kind]).parameters
            for key, value in options.items():
                with findings.at(place):
                    require_known([key], [*own, *COMMON_OPTIONS, "prior_changes"], "key", kind)
                    _require_like(key, value, False if key == "lapse" else own[key].default if key in own else None)
            if len(findings.faults) == before:
                models[name] = _with_changes(READY[kind](**options), changes)
    return models


def _require_like(key: str, value: Any, default: Any) -> None:
    """Or lapse = "no" would switch the lapse on."""
    expected = float if default is Parameter.empty else type(default)
    if default is not None and type(value) not in (expected, int if expected is float else expected):
        kind = {bool: "true or false", int: "a whole number", float: "a number"}.get(expected, "text")
        raise ValueError(f"{key} must be {kind}; got {value!r}.")


def _with_changes(model: Any, changes: Any) -> Any:
    """A number fixes a parameter. A mean and an sd replace those of its Gaussian, in unconstrained space."""
    if not isinstance(changes, dict):
        raise ValueError("prior_changes must be a table, as in { beta = { mean = 0, sd = 1 } }.")
    require_known(changes, model.priors, "parameter", "prior_changes")
    priors = {}
    for name, change in changes.items():
        if isinstance(change, dict) and change.keys() == {"mean", "sd"} and change["sd"] > 0:
            priors[name] = type(model.priors[name])(float(change["mean"]), float(change["sd"]))
        elif type(change) in (int, float):
            priors[name] = float(change)
        else:
            raise ValueError(f"The prior of {name!r} must be a number, or a mean and an sd above 0; got {change!r}.")
    return model.with_priors(**priors) if priors else model
