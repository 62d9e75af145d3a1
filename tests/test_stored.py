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
from wholepart.runs.migrations import migrated_tensors
from wholepart.runs.record import Record
from wholepart.runs.weights import build

STORED = Path(__file__).parent / "stored/format-1"
RECORDS = [json.loads(line) for line in (STORED / "records.jsonl").read_text().splitlines()]
TENSORS = [json.loads(line) for line in STORED.with_name("format-1-tensors.jsonl").read_text().splitlines()]


def name_of(stored):
    return f"{stored['model']}-{stored['preset']}"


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


@pytest.mark.parametrize(("record", "stored"), list(zip(RECORDS, TENSORS, strict=True)), ids=name_of)
def test_each_presets_record_still_builds_the_tensors_of_its_weights(record, stored, tmp_path):
    shapes = stored["shapes"]
    assert hashlib.sha256(json.dumps(sorted(shapes.items())).encode()).hexdigest()[:16] == record["layout"]
    (tmp_path / "run.json").write_text(json.dumps(record))
    model = build(Record.read(tmp_path))
    today = {name: list(tensor.shape) for name, tensor in model.state_dict().items()}
    assert len(today) == len(shapes)
    assert migrated_tensors(model.name, vars(model.config), shapes, today) == today
