"""Weights that are packed to about four bits each, as one bundle's are."""

import shutil
from compression import zstd

import pytest
import torch

import wholepart
from wholepart.runs.packing import STEP_SIZE, STEPS, packed, unpacked
from wholepart.runs.record import BUNDLED
from wholepart.tensor_file import read_tensors, write_tensors


@pytest.mark.parametrize("seed", range(3))
def test_a_matrix_takes_under_five_bits_a_number_and_errs_as_rounding_does(seed):
    torch.manual_seed(seed)
    size = torch.logspace(-4, 2, 200)[:, None]
    weights = {"matrix": size * torch.randn(200, 500), "bias": torch.randn(200), "count": torch.tensor(70_001)}
    stored = packed(weights)
    found = unpacked(stored, weights)
    assert found.keys() == weights.keys()
    assert 8 * stored["matrix" + STEPS].nbytes < 5 * weights["matrix"].numel()
    # An error that is uniform within a step has the deviation step / sqrt(12).
    assert ((found["matrix"] - weights["matrix"]) / size).std() == pytest.approx(0.25 / 12**0.5, rel=0.02)
    assert found["bias"].equal(weights["bias"].half())
    assert found["count"] == 70_001


def test_zeros_and_outliers_are_kept():
    matrix = torch.zeros(4, 10_000)
    matrix[1, 0] = 3.0
    matrix[2, 5] = -3.0
    torch.testing.assert_close(unpacked(packed({"matrix": matrix}), {"matrix": matrix})["matrix"], matrix)


def compressed(size):
    return torch.tensor(list(zstd.compress(bytes(size))), dtype=torch.uint8)


@pytest.mark.parametrize(
    ("part", "changed"),
    [
        (STEPS, lambda tensor: tensor[: len(tensor) // 2]),
        (STEPS, lambda tensor: tensor.flip(0)),
        (STEPS, lambda tensor: compressed(100)),
        (STEPS, lambda tensor: compressed(10**7)),
        (STEPS, lambda tensor: tensor.bfloat16()),
        (STEP_SIZE, lambda tensor: tensor[1:]),
    ],
)
def test_a_packed_matrix_that_does_not_fit_is_refused(tmp_path, part, changed):
    run = shutil.copytree(BUNDLED / "gmioo-paper-rgb1-shapes", tmp_path / "run")
    stored, _ = read_tensors(run / "weights.safetensors")
    name = next(name for name in stored if name.endswith(part))
    write_tensors(run / "weights.safetensors", stored | {name: changed(stored[name])})
    with pytest.raises(wholepart.InputError, match="does not fit this gmioo model"):
        wholepart.load(run)
