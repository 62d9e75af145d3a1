import gzip
import hashlib
import struct

import numpy as np
import pytest
import torch
from conftest import read_h5, shared_module
from scipy.stats import ks_2samp

import wholepart
from wholepart import InputError
from wholepart.data.generators import mnist as source
from wholepart.data.generators.sprites import COLOURINGS, TEN, shapes


def idx(images):
    return struct.pack(">4I", 2051, *images.shape) + images.tobytes()


def numbered(first, count):
    """Digits that tell their own number."""
    return np.broadcast_to(np.arange(first, first + count, dtype=np.uint8)[:, None, None], (count, 28, 28))


def test_the_shapes_have_their_published_areas():
    assert [int(shape.sum()) // 255 for shape in shapes()] == [160, 134, 134]


@pytest.mark.parametrize("name", TEN)
def test_a_set_matches_the_reference_in_distribution(name, mnist):
    ours, theirs = (
        wholepart.read(f"{name}:train").arrays(range(400)),
        shared_module("data/sprites.py").make(name, 400, 0),
    )

    def statistics(arrays):
        covers, image = arrays["amodal"][:, 0] > 127, arrays["image"][:, 0].astype(int)
        contrast = np.abs(image - arrays["background"][:, 0]).sum(3)
        colours = (arrays["appearance"][:, 0, :2, 0, 0] != 0) @ [1, 2, 4]
        corners = [covers[:, 0].any(axis).argmax(1) for axis in (1, 2)]
        sums = [part.sum((1, 2)) for part in (contrast, covers.sum(1) > 1, arrays["label"][:, 0], image[..., 0])]
        return [arrays["count"], colours[:, 0], colours[:, 0] == colours[:, 1], *corners, *sums]

    for a, b in zip(statistics(ours), statistics(theirs), strict=True):
        assert ks_2samp(1.0 * a, 1.0 * b, method="asymp").pvalue > 1e-3


@pytest.mark.parametrize("colouring", COLOURINGS)
def test_an_image_is_its_layers_in_their_order(colouring):
    arrays = {
        name: array[:, 0] if array.ndim > 1 else array
        for name, array in wholepart.read(f"{colouring}-shapes:four").arrays(range(30)).items()
    }
    assert (arrays["count"] == 4).all()
    for i in range(30):
        image, label = arrays["background"][i].copy(), np.zeros((48, 48))
        for k in np.argsort(arrays["order"][i])[::-1]:
            covers = arrays["amodal"][i, k] > 0
            image[covers], label[covers] = arrays["appearance"][i, k][covers], k + 1
            assert (arrays["appearance"][i, k] != arrays["background"][i]).any()
        np.testing.assert_equal((image, label), (arrays["image"][i], arrays["label"][i]))


@pytest.mark.parametrize("split", ["test", "four"])
def test_separate_objects_have_disjoint_boxes(split):
    arrays = wholepart.read(f"gray-shapes-separate:{split}").arrays(range(300))
    covers = arrays["amodal"][:, 0] > 0
    assert (covers.any(3)[..., None] & covers.any(2)[:, :, None]).sum(1).max() == 1
    assert (covers.any((2, 3)).sum(1) == arrays["count"]).all()
    assert arrays["count"].mean() == pytest.approx(2.5 if split == "test" else 4, abs=0.1)


def test_make_writes_the_named_set(command, refused, tmp_path):
    pytest.importorskip("tyro")
    words = ["data", "make", "RGB3-shapes:train", "--scenes", 40, "--objects", "1,5"]
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        assert command(*words, "--seed", seed, "--out", tmp_path / f"{name}.h5")[0] == 0
    a, b, c = (read_h5(tmp_path / f"{name}.h5") for name in "abc")
    np.testing.assert_equal(a, b)
    assert (set(a["count"]), np.array_equal(a["image"], c["image"])) == ({1, 5}, False)
    refused("1 to 4 objects", "data", "make", "gray-shapes-separate", "--objects", 9, "--out", tmp_path / "d.h5")
    refused("tabletop, tabletop-small, gray-shapes", "data", "make", "clevr", "--out", tmp_path / "d.h5")


@pytest.mark.parametrize(
    "name", ["t10k-images-idx3-ubyte.gz", "T10K-IMAGES.IDX3-UBYTE", "MNIST/raw/t10k-images-idx3-ubyte"]
)
def test_training_and_test_share_no_digit_whichever_files_there_are(name, tmp_path, monkeypatch):
    monkeypatch.setenv(source.VARIABLE, str(tmp_path))
    with pytest.raises(InputError, match="has no t10k-images"):
        wholepart.read("gray-mnist")
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_bytes((gzip.compress if name.endswith(".gz") else bytes)(idx(numbered(1, 10))))

    def used(split):
        return set(wholepart.read(f"gray-mnist:{split}").arrays(range(60), ["amodal"])["amodal"].ravel()) - {0}

    assert (used("train"), used("test")) == (set(range(1, 9)), {9, 10})
    (tmp_path / "train-images-idx3-ubyte").write_bytes(idx(numbered(20, 5)))
    assert (used("train"), used("test")) == (set(range(20, 25)), {9, 10})
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-9])
    with pytest.raises(InputError, match="not a whole MNIST"):
        wholepart.read("gray-mnist")


def test_a_download_is_checked_and_kept(tmp_path, monkeypatch):
    served = tmp_path / "t10k-images-idx3-ubyte.gz"
    served.write_bytes(gzip.compress(idx(numbered(1, 10))))
    monkeypatch.delenv(source.VARIABLE, raising=False)
    monkeypatch.setattr(source, "ADDRESS", tmp_path.as_uri())
    monkeypatch.setattr(torch.hub, "get_dir", lambda: tmp_path / "cache")
    with pytest.raises(InputError, match=f"invalid hash.*{source.VARIABLE}"):
        source.digits(training=False)
    assert not list(tmp_path.glob("cache/*/*"))
    monkeypatch.setitem(source.SHA256, "t10k", hashlib.sha256(served.read_bytes()).hexdigest())
    assert len(source.digits(training=False)) == 2
    served.unlink()
    assert len(source.digits(training=False)) == 2
