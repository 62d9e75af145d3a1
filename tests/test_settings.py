"""A setting either acts, or is refused."""

import json

import pytest
from test_stored import RECORDS

from wholepart import InputError
from wholepart.models import MODELS
from wholepart.runs.record import Record


@pytest.mark.parametrize(
    ("model", "preset", "settings", "message"),
    [
        ("welis", "paper", {"object_price": 1}, "object_price has no effect when networks is paper"),
        ("welis", "paper", {"pixels": 64}, "pixels has no effect when networks is paper"),
        ("welis", "fast", {"geco": False, "geco_target": 0.01}, "geco_target has no effect when geco is False"),
        ("welis", "fast", {"prior": "none", "prior_components": 3}, "no effect when prior is none"),
        ("welis", "fast", {"prior_training": "joint", "prior_share": 0.5}, "no effect when prior_training is joint"),
        ("mulmon", "fast", {"decoder_channels": 8}, "decoder_channels has no effect when networks is fast"),
        ("mulmon", "paper", {"slot_beta": 0.1}, "slot_beta has no effect when networks is paper"),
        ("gmioo", "paper", {"sharpen": True}, "sharpen has no effect when networks is paper"),
        ("gmioo", "fast", {"textured": True, "collages": 8}, "collages has no effect when textured is True"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(model, preset, settings, message):
    with pytest.raises(InputError, match=message):
        MODELS[model].preset(preset).changed(settings)


def test_such_a_setting_may_be_left_as_it_is_or_switched_off():
    textured = MODELS["gmioo"].preset("fast").changed({"textured": True, "collages": 24})
    assert not textured.changed({"collages": 0, "sharpen": False}).sharpen


def test_a_run_that_stored_such_a_setting_opens_and_its_command_can_be_repeated(tmp_path):
    record = next(record for record in RECORDS if (record["model"], record["preset"]) == ("gmioo", "paper"))
    (tmp_path / "run.json").write_text(json.dumps(record | {"config": record["config"] | {"collages": 5}}))
    assert Record.read(tmp_path).config.changed({"collages": 5}).collages == 5


def test_the_command_refuses_it_before_writing(refused, data, tmp_path):
    pytest.importorskip("tyro")
    refused("no effect", "train", "gmioo", data, "--out", tmp_path / "run", "--preset", "paper", "--collages", 8)
    assert not (tmp_path / "run").exists()
