"""Files that a release wrote keep opening. Never write those in ``stored/`` again: add a migration instead."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import read_h5

import wholepart
from wholepart.data.layout import LAYOUT
from wholepart.runs.record import Record
from wholepart.runs.weights import build

STORED = Path(__file__).parent / "stored/format-1"
RECORDS = [json.loads(line) for line in (STORED / "records.jsonl").read_text().splitlines()]


def layout(model):
    shapes = sorted((name, list(tensor.shape)) for name, tensor in model.state_dict().items())
    return hashlib.sha256(json.dumps(shapes).encode()).hexdigest()[:16]


def test_a_scene_file_opens_whole():
    stored, found = read_h5(STORED / "scenes.h5"), wholepart.read(STORED / "scenes.h5").arrays(range(2))
    assert len(stored) == 18
    assert stored.keys() == found.keys() <= LAYOUT.keys()
    for name, array in stored.items():
        np.testing.assert_array_equal(found[name], array, strict=True)


def test_a_run_folder_predicts_what_it_did_and_resumes(tmp_path):
    folder, scenes = shutil.copytree(STORED / "run", tmp_path / "run"), STORED / "scenes.h5"
    latent = wholepart.load(folder).infer(wholepart.read(scenes)[0].select([0])).latent
    np.testing.assert_allclose(latent, json.loads((STORED / "latent.json").read_text()), atol=0.05)
    wholepart.train("nem", scenes, folder, resume=True, quiet=True)
    assert [json.loads(row)["step"] for row in (folder / "metrics.jsonl").read_text().splitlines()] == [30, 40]


@pytest.mark.parametrize("stored", RECORDS, ids=lambda stored: f"{stored['model']}-{stored['preset']}")
def test_each_presets_record_still_builds_the_tensors_of_its_weights(stored, tmp_path):
    (tmp_path / "run.json").write_text(json.dumps(stored))
    assert layout(build(Record.read(tmp_path))) == stored["layout"]
