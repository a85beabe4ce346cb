import hdf5storage
import numpy as np
import pytest

import vbjax as vb
from tests.support import action_structure, cell, dense, write


def marked(number):
    """A DCM that can be recognised by its free energy."""
    return action_structure() | {"F": float(number)}


@pytest.mark.parametrize("shape", [(2, 3), (3, 1), (1, 2), (1, 1)])
@pytest.mark.parametrize("version", ["5", "7.3"])
def test_rows_are_subjects_and_columns_are_models(tmp_path, shape, version):
    numbers = np.arange(np.prod(shape)).reshape(shape)
    cells = cell(*([dense(marked(number)) for number in row] for row in numbers))
    hdf5storage.savemat(str(tmp_path / "GCM.mat"), {"GCM": cells}, format=version, store_python_metadata=False)
    np.testing.assert_array_equal(vb.io.read_gcm(tmp_path / "GCM.mat").study.free_energy, numbers)


@pytest.mark.parametrize("pattern", [r"C:\Users\lab\GLM\sub-{}\DCM_full.mat", "/Volumes/lab/GLM/sub-{}/DCM_full.mat"])
def test_names_from_another_computer_never_mix_subjects_up(tmp_path, pattern):
    for number in 1, 3:
        write(tmp_path / f"GLM/sub-{number}/DCM_full.mat", DCM=marked(number))
    write(tmp_path / "analyses/DCM_full.mat", DCM=marked(99))
    path = write(tmp_path / "analyses/GCM.mat", GCM=cell(*([pattern.format(number)] for number in (1, 2, 3))))
    collection = vb.io.read_gcm(path)
    np.testing.assert_array_equal(collection.study.free_energy["DCM_full"], [1, np.nan, 3])
    assert "no such file" in collection.failures["sub-2", "DCM_full"]


def test_files_are_grouped_by_folder_and_series(tmp_path):
    other = action_structure()
    other["Y"]["y"] = other["Y"]["y"][::-1]
    files = {
        "one/DCM_a.mat": marked(1),
        "one/DCM_b.mat": marked(2),
        "mixed/DCM_s1_a.mat": marked(3),
        "mixed/DCM_s1_b.mat": marked(3),
        "mixed/DCM_s2_a.mat": other,
        "sub-9/DCM_sub-9_a.mat": other,
    }
    collection = vb.io.read_dcms([write(tmp_path / name, DCM=dcm) for name, dcm in files.items()])
    assert list(collection) == [
        ("one", "DCM_a"),
        ("one", "DCM_b"),
        ("mixed/s1", "DCM_a"),
        ("mixed/s1", "DCM_b"),
        ("mixed/s2", "DCM_a"),
        ("sub-9", "DCM_a"),
    ]


@pytest.mark.parametrize("file", ["GCM_four_models.mat", "GCM_templates.mat"])
def test_matlabs_own_collections(reference, file):
    evidences = vb.io.read_gcm(reference / "files/language" / file).study.free_energy
    np.testing.assert_allclose(evidences, [[0, -22.2, -1.24, -25.86]], atol=1e-3)


def test_templates_without_data_fit_other_data(reference):
    models = vb.io.read_gcm(reference / "laterality/GCM_templates.mat").models
    assert len(models) == 28
    stored = vb.io.read_dcm(reference / "spm/DCM_full_37.mat")
    fit = vb.fit(next(iter(models.values())), stored.data, search="spm")
    assert fit.free_energy == pytest.approx(-4807.465, abs=0.1)
