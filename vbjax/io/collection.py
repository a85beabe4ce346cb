"""Many DCMs by subject and model: a GCM file, or a list of files."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Any

from vbjax.core.study import Key, Study
from vbjax.dcm.model import DCM
from vbjax.io.matlab import cell_shape, read_variable
from vbjax.io.paths import FilePath, naming
from vbjax.io.spm_dcm import StoredDCM, from_structure, read_dcm, read_structure

FOLDERS_ABOVE = 2  # a GCM often lies in a folder beside the subjects' folders


@dataclass(frozen=True, eq=False, repr=False)
class Collection:
    """DCMs by (subject, model), which `vb.fit_many` takes as it is. An unreadable entry holds the reason instead."""

    entries: dict[Key, StoredDCM | str]

    def __getitem__(self, key: Key) -> StoredDCM:
        entry = self.entries[key]
        if isinstance(entry, str):
            raise KeyError(f"{key!r} could not be read: {entry}")
        return entry

    def __iter__(self) -> Iterator[Key]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)

    @property
    def failures(self) -> dict[Key, str]:
        return {key: entry for key, entry in self.entries.items() if isinstance(entry, str)}

    @property
    def paths(self) -> dict[Key, str]:
        return {key: entry.path for key, entry in self.entries.items() if not isinstance(entry, str)}

    @property
    def models(self) -> dict[Hashable, DCM]:
        """The first subject's models by name, as in a file of templates."""
        first = next(iter(self.entries))[0]
        return {name: self[subject, name].model for subject, name in self.entries if subject == first}

    @property
    def study(self) -> Study:
        """The estimates that the files hold."""
        return Study(
            {
                key: entry if isinstance(entry, str) else entry.fit or f"{entry.path}: it is not estimated."
                for key, entry in self.entries.items()
            }
        )

    def with_priors(self, priors: str) -> "Collection":
        return Collection(
            {
                key: entry if isinstance(entry, str) else replace(entry, model=entry.model.with_priors(priors))
                for key, entry in self.entries.items()
            }
        )

    def __repr__(self) -> str:
        return f"Collection({len(self)} DCMs, {len(self.failures)} unreadable)"


def read_gcm(path: FilePath, *, echo_time: float | None = None) -> Collection:
    """Read a GCM: a row per subject and a column per model, holding structures or file names.

    A file name from another computer is looked up beside the GCM. Subjects are named by their folder, or else by row.
    """
    return _from_cells(Path(path), read_variable(path, ["GCM"])[1], echo_time)


def read_dcms(paths: Iterable[FilePath], *, echo_time: float | None = None) -> Collection:
    """Read DCM and GCM files. One that cannot be read is kept as a failure, with the reason.

    Files in one folder with the same series are one subject, named after the folder or after what their names share.
    Models are named after the files.
    """
    files = list({file.resolve(): file for file in map(Path, paths)}.values())
    read: dict[Path, StoredDCM | Collection | str] = {}
    for file in files:
        try:
            kind, value = read_structure(file)
            if kind == "GCM":
                read[file] = _from_cells(file, value, echo_time)
            else:
                with naming(file):
                    read[file] = from_structure(value, str(file), echo_time)
        except (ValueError, OSError) as error:
            read[file] = str(error)

    singles = {file: entry for file, entry in read.items() if not isinstance(entry, Collection)}
    folders = list(dict.fromkeys(file.absolute().parent for file in files))
    folder_names = dict(zip(folders, _distinct_names([folder.resolve().parts for folder in folders]), strict=True))
    keys: dict[Path, Key] = {}
    for folder, name in folder_names.items():
        own = {file: entry for file, entry in singles.items() if file.absolute().parent == folder}
        keys |= _keys_in_folder(own, name, prefix=f"{name}/" if len(folders) > 1 else "")
    entries: dict[Key, StoredDCM | str] = {}
    for file, entry in read.items():
        found: dict[Key, StoredDCM | str]
        if isinstance(entry, Collection):
            prefix = f"{folder_names[file.absolute().parent]}/{file.stem}/" if len(files) > 1 else ""
            found = {(f"{prefix}{subject}", name): item for (subject, name), item in entry.entries.items()}
        else:
            found = {keys[file]: entry}
        for key, item in found.items():
            entries[(str(file), key[1]) if key in entries else key] = item
    return Collection(entries)


def _keys_in_folder(entries: dict[Path, StoredDCM | str], folder: str, prefix: str) -> dict[Path, Key]:
    """Files with the same series are one subject. A model's name is the file's, less the subject's words."""
    subjects = defaultdict(list)
    for file, entry in entries.items():
        subjects[entry.data.fingerprint if isinstance(entry, StoredDCM) and entry.data else file].append(file)
    if sum(isinstance(series, str) for series in subjects) <= 1:
        return {file: (folder, _without(file, set(folder.split("/")[-1].split("_")) - {"DCM"})) for file in entries}
    keys: dict[Path, Key] = {}
    for files in subjects.values():
        others = {word for file in entries if file not in files for word in file.stem.split("_")}
        own = [
            word
            for word in files[0].stem.split("_")
            if word not in others and all(word in file.stem.split("_") for file in files)
        ]
        keys |= {file: (prefix + ("_".join(own) or files[0].stem), _without(file, set(own))) for file in files}
    return keys


def _without(file: Path, words: set[str]) -> str:
    return "_".join(word for word in file.stem.split("_") if word not in words) or "DCM"


def _from_cells(path: Path, value: Any, echo_time: float | None) -> Collection:
    shape = cell_shape(path, "GCM")
    with naming(path):
        if len(shape) != 2 or 0 in shape:
            raise ValueError(f"its GCM has size {shape}; expected a cell array of subjects x models.")
        rows, columns = shape
        if not isinstance(value, list):
            cells = [value]
        elif isinstance(value[0], list):
            cells = [cell for row in value for cell in row]
        else:  # version 7.3 comes as one list, column by column
            cells = [cell for row in range(rows) for cell in value[row::rows]]
        if len(cells) != rows * columns:
            raise ValueError("its GCM is not a cell array of structures or file names.")

    names = {cell: PureWindowsPath(cell.strip()).parts for cell in cells if isinstance(cell, str) and cell.strip()}
    depths = dict(zip(names, _distinct_depths(list(names.values())), strict=True))
    items: list[StoredDCM | str] = []
    for index, cell in enumerate(cells):
        place = f"{path} {{{index // columns + 1},{index % columns + 1}}}"
        try:
            if isinstance(cell, str) and cell in names:
                items.append(read_dcm(_locate(cell, depths[cell], path.absolute().parent), echo_time=echo_time))
            else:
                with naming(place):
                    items.append(from_structure(cell, place, echo_time))
        except (ValueError, OSError) as error:
            items.append(str(error))

    paths = [names.get(cell, ()) if isinstance(cell, str) else () for cell in cells]
    folders = [next(filter(None, paths[row * columns : (row + 1) * columns]), ())[:-1] for row in range(rows)]
    labels = [
        PureWindowsPath(*parts).stem or getattr(item, "name", None) for parts, item in zip(paths, items, strict=True)
    ]
    subjects = _unique_or_numbered(_distinct_names(folders), "subject")
    models = _unique_or_numbered(
        [next(filter(None, labels[column::columns]), None) for column in range(columns)], "model"
    )
    return Collection(dict(zip(((subject, model) for subject in subjects for model in models), items, strict=True)))


def _locate(name: str, least_depth: int, folder: Path) -> Path:
    """Where a stored name is now. Enough of it must match to tell it from the others, or subjects would be mixed up."""
    parts = PureWindowsPath(name.strip()).parts  # splits on both kinds of slash
    if Path(name).is_absolute() and Path(name).is_file():
        return Path(name)
    for depth in range(len(parts), least_depth - 1, -1):
        for root in [folder, *folder.parents[:FOLDERS_ABOVE]] if depth > 1 else [folder]:
            if (candidate := root.joinpath(*parts[-depth:])).is_file():
                return candidate
    raise FileNotFoundError(f"{name}: no such file, nor {Path(*parts[-least_depth:])} beside the GCM in {folder}.")


def _distinct_depths(paths: Sequence[tuple[str, ...]]) -> list[int]:
    """How many of its last parts tell each path from the others."""
    endings = Counter(path[-depth:] for path in set(paths) for depth in range(1, len(path) + 1))
    return [next((depth for depth in range(1, len(path)) if endings[path[-depth:]] == 1), len(path)) for path in paths]


def _distinct_names(paths: Sequence[tuple[str, ...]]) -> list[str]:
    depth = max(_distinct_depths(paths), default=1)
    return ["/".join(path[-depth:]) for path in paths]


def _unique_or_numbered(names: Sequence[str | None], kind: str) -> list[str]:
    if all(names) and len(set(names)) == len(names):
        return [str(name) for name in names]
    return [f"{kind} {index + 1}" for index in range(len(names))]
