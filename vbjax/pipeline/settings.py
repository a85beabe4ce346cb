"""What a study file may say."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from vbjax.core.errors import require_known
from vbjax.io.paths import naming, read_text
from vbjax.pipeline.findings import Findings

LARGEST_STUDY_FILE, MOST_REGIONS, MOST_STARTS = 10**6, 64, 1000


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


Name = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)]
Names = Annotated[list[Name], BeforeValidator(_as_list)]
Seconds = Annotated[float, Field(ge=0)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False, defer_build=True)

    def given(self, *names: str) -> dict[str, Any]:
        """Those of `names`, or of all keys, that the file sets."""
        return {name: value for name, value in self if name in self.model_fields_set and (name in names or not names)}


class Files(Section):
    """Paths start at the study file's folder, and may hold {subject}, {visit}, {run} and *."""

    series: str | None = None
    images: str | None = None
    events: str | None = None
    confounds: str | None = None
    sidecar: str | None = None
    brain_mask: str | None = None
    trials: str | None = None
    participants: str | None = None
    bids: str | None = None
    fmriprep: str | None = None
    entities: dict[str, Name] = {}
    subjects: Names | None = None
    exclude: Names = []
    skip_faulty: bool = False
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    sheet: str | None = None

    @property
    def reading(self) -> dict[str, Any]:
        return self.given("encoding", "decimal", "sheet")


class Scans(Section):
    tr: Annotated[float, Field(gt=0)] | None = None
    slice_time: Seconds | None = None
    echo_time: Annotated[float, Field(gt=0)] | None = None
    field_strength: float | None = None
    high_pass: Seconds = 128.0
    confounds: Names | None = None
    whiten: bool | None = None
    scale: bool = True


class Events(Section):
    condition: str = "trial_type"
    modulators: dict[str, Names] | Names = []
    duration: Seconds | str | None = None
    units: Literal["seconds", "scans"] | None = None
    centre_inputs: bool = True
    inputs: dict[str, Names] = {}


class RegionSection(Section):
    centre: list[float] | None = None
    radius: float | None = None
    mask: str | None = None
    atlas: str | None = None
    label: Annotated[list[int], BeforeValidator(_as_list)] | None = None
    threshold: float | None = None
    statistic: str | None = None
    contrast: Annotated[dict[str, float], BeforeValidator(lambda own: {own: 1} if isinstance(own, str) else own)] = {}
    reach: float | None = None


class Network(Section):
    """A DCM, or what all the DCMs share."""

    regions: Annotated[Names, Field(min_length=1, max_length=MOST_REGIONS)] | None = None
    connections: Names = []
    drives: dict[str, Names] = {}
    modulations: dict[str, Names] = {}
    gates: dict[str, Names] = {}
    two_state: bool = False
    stochastic: bool = False
    integration: str | None = None
    order: int | None = None
    frequencies: Annotated[list[float], Field(min_length=2, max_length=2)] | None = None
    modes: int | None = None
    priors: str | None = None
    prior_changes: dict[str, Any] = {}


class Trials(Section):
    subject: str | None = None
    visit: str | None = None
    run: str | None = None
    columns: dict[str, Names] = {}
    missed: Names = []


class Fitting(Section):
    search: Literal["default", "spm", "mode"] = "default"
    starts: Annotated[int, Field(ge=1, le=MOST_STARTS)] = 1
    seed: Annotated[int, Field(ge=0)] = 0
    max_iterations: Annotated[int, Field(ge=1)] | None = None
    check: bool = False


class Comparing(Section):
    families: dict[str, Names] | None = None
    method: Literal["gibbs", "variational"] = "gibbs"
    visits: Literal["sum"] | None = None


class Group(Section):
    model: Name | None = None
    covariates: Names = []
    parameters: Names | None = None
    priors: Literal["spm", "estimated"] | None = None


class Top(Section):
    kind: Literal["task", "spectral", "behaviour"] | None = None
    title: str = "Study"
    output: str = "results"
    files: dict[str, Any] = {}
    scans: dict[str, Any] = {}
    events: dict[str, Any] = {}
    regions: dict[str, Any] = {}
    network: dict[str, Any] = {}
    trials: dict[str, Any] = {}
    models: dict[str, Any] = {}
    fit: dict[str, Any] = {}
    compare: dict[str, Any] = {}
    group: dict[str, Any] | None = None


@dataclass(frozen=True)
class Settings:
    folder: Path
    text: str
    top: Top
    files: Files
    scans: Scans
    events: Events
    network: Network
    trials: Trials
    fit: Fitting
    compare: Comparing
    group: Group | None

    def path(self, name: str) -> Path:
        return self.folder / typed_path(name)


def typed_path(name: str) -> Path:
    return Path(name.replace("\\", "/")).expanduser()


SectionType = TypeVar("SectionType", bound=Section)
SECTIONS: dict[str, Any] = {
    "files": Files,
    "scans": Scans,
    "events": Events,
    "network": Network,
    "trials": Trials,
    "fit": Fitting,
    "compare": Comparing,
}
OF_SCANS = ("series", "images", "events", "confounds", "sidecar", "brain_mask", "bids", "fmriprep", "entities")


def read_settings(path: Path, findings: Findings) -> Settings:
    """Raises only if the file is not TOML. A faulty key is a fault, and takes its default so that checks go on."""
    with naming(path):
        text = read_text(path, LARGEST_STUDY_FILE)
        try:
            top = section(Top, tomllib.loads(text), "", findings)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise ValueError(
                f"it is not valid TOML: {error}. Put text in straight quotation marks, and write paths with / and "
                "numbers with a decimal point."
            ) from error
    sections = {name: section(kind, getattr(top, name), name, findings) for name, kind in SECTIONS.items()}
    group = None if top.group is None else section(Group, top.group, "group", findings)
    settings = Settings(findings.folder, text, top, group=group, **sections)
    if top.kind is None:
        if not any(place == "kind" for place, _ in findings.faults):
            findings.fault("kind", 'Say what to fit: "task", "spectral" or "behaviour".')
        return settings
    is_behaviour = top.kind == "behaviour"
    idle = [
        f"[{name}]" for name in top.given(*["scans", "events", "regions", "network"] if is_behaviour else ["trials"])
    ]
    idle += [f"[files] {name}" for name in settings.files.given(*OF_SCANS if is_behaviour else ["trials"])]
    for place in idle:
        findings.fault(place, f"This has no use where kind is {top.kind!r}.")
    return settings


def section(kind: type[SectionType], given: Any, name: str, findings: Findings) -> SectionType:
    if not isinstance(given, dict):
        findings.fault(f"[{name}]", f"This must be a table of keys and values; got {given!r:.60}.")
        return kind()
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        complaints = error.errors()
    for complaint in complaints:
        key = str(complaint["loc"][0])
        place = f"[{name}] {key}" if name else key
        if complaint["type"] == "extra_forbidden":
            with findings.at(place):
                require_known([key], kind.model_fields, "key", f"[{name}]" if name else "the study file")
        else:
            findings.fault(place, f"{complaint['msg']}; got {complaint['input']!r:.60}.")
    faulty = {complaint["loc"][0] for complaint in complaints}
    return kind.model_validate({key: value for key, value in given.items() if key not in faulty})
