import pickle

import h5py
import numpy as np
import pytest
import torch
from conftest import SHARED, write_h5
from torch.utils.data import DataLoader

import wholepart
from wholepart import Cameras, InputError, Views
from wholepart.data.sources import read_splits


def test_views_take_what_users_have(arrays):
    image, pose = arrays["image"][0], arrays["pose"][0]
    expected = torch.from_numpy(image) / 255
    frozen = image.copy()
    frozen.flags.writeable = False
    for given in (image, frozen, image / 255, expected, image[..., ::-1].copy()[..., ::-1], list(image)):
        views = Views(given, pose.astype(">f8"), [17.5, 17.5, 8, 8])
        torch.testing.assert_close(views.image, expected)
        assert views.cameras.intrinsics.shape == (4, 4)
    assert Views(image[0]).image.shape == (1, 16, 16, 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image": np.zeros((4, 3, 16, 16), np.uint8)}, r"image has shape \(4, 3, 16, 16\)"),
        ({"image": np.full((4, 16, 16, 3), 200.0)}, "divide by 255"),
        ({"image": np.full((4, 16, 16, 3), np.nan)}, "view 0 is NaN"),
        ({"image": np.zeros((4, 16, 16, 3), np.int64)}, "int64"),
        ({"pose": np.zeros((4, 3, 4))}, r"pose has shape \(4, 3, 4\); expected \(4, 4, 4\)"),
        ({"viewpoint": np.zeros((3, 3))}, "viewpoint has shape"),
        ({"viewpoint": [[0], [1], [np.inf], [2]]}, "viewpoint of view 2"),
        ({"valid": [True]}, "valid has shape"),
        ({"pose": "front"}, "array of numbers"),
    ],
)
def test_bad_views_are_named(arrays, change, message):
    with pytest.raises(InputError, match=message):
        Views(**{"image": arrays["image"][0]} | change)


@pytest.mark.parametrize(
    ("views", "message"),
    [([10], "out of range"), ([-1], "out of range"), ([], "no view"), ([1, 1], "twice"), ([0.5], "whole")],
)
def test_bad_view_indices_are_named(clevr, views, message):
    with pytest.raises(InputError, match=message):
        clevr[0].select(views)


def test_resizing_cameras_carries_the_intrinsics():
    cameras = Cameras(np.eye(4)[None], [70, 60, 32, 24], size=(48, 64)).resized(96, 32)
    assert cameras.intrinsics.tolist() == [[35, 120, 16, 48]]


def test_a_data_loader_pads_scenes_with_fewer_views(clevr):
    batch = next(iter(DataLoader([clevr[0].select([0, 1, 2]), clevr[1].select([4])], batch_size=2)))
    assert batch.valid.tolist() == [[True, True, True], [True, False, False]]
    assert torch.equal(batch.image[1, 0], clevr[1].image[4])
    assert torch.equal(batch.cameras.pose[1, 0], clevr[1].cameras.pose[4])


def test_a_set_gives_views_without_labels_and_survives_pickling(data, arrays):
    scenes = pickle.loads(pickle.dumps(wholepart.read(data).subset([4, 1])))
    assert len(scenes) == len(list(scenes)) == 2
    assert scenes[0].fields().keys() == {"image", "pose", "intrinsics", "viewpoint", "valid"}
    assert torch.equal(scenes[-1].image, torch.from_numpy(arrays["image"][1]) / 255)


@pytest.mark.parametrize("name", ["clevr-mv", "clevr-aug"])
def test_named_sets(name):
    train, test = wholepart.read(f"{name}:train"), wholepart.read(name.upper())
    assert (len(train), len(test), train[1499].image.shape) == (1500, 200, (10, 64, 64, 3))
    assert "label" not in train.fields
    truth = test.arrays(range(195, 200))
    assert (truth["count"] == truth["amodal"].any((1, 3, 4)).sum(1)).all()
    own_mask = np.take_along_axis(truth["amodal"], np.maximum(truth["label"], 1)[:, :, None] - 1, 2)[:, :, 0]
    assert own_mask[truth["label"] > 0].all()


@pytest.mark.skipif(not (SHARED / "data/unpack.py").exists(), reason="the source data is not beside the checkout")
def test_a_named_set_equals_its_source(clevr, monkeypatch):
    monkeypatch.syspath_prepend(SHARED / "data")
    source = __import__("unpack").read_split(SHARED / "data/clevr-mv/test")
    for name, array in clevr.arrays(range(90, 110)).items():
        np.testing.assert_allclose(array, source[name][90:110], atol=1e-6)


def test_other_number_types_give_the_same_values(arrays, tmp_path):
    kinds = {"pose": ">f8", "label": np.int64, "amodal": bool, "count": np.int32}
    path = write_h5(
        tmp_path / "Scènes 1.H5", {name: array.astype(kinds.get(name, array.dtype)) for name, array in arrays.items()}
    )
    for name, array in wholepart.read(path).arrays(range(6)).items():
        np.testing.assert_array_equal(array, arrays[name], strict=True)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("image", lambda a: a[:, 0], r"'image' has shape \(6, 16, 16, 3\)"),
        ("image", lambda a: a / 255, "'image' has type float64"),
        ("pose", lambda a: a[:, :, :3], r"expected \(6, 4, 4, 4\)"),
        ("label", lambda a: a[:5], "'label' has shape"),
        ("pose", lambda a: np.where(np.arange(24).reshape(6, 4, 1, 1) == 14, np.nan, a), "pose of scene 3, view 2"),
    ],
)
def test_bad_scene_files_are_named(arrays, tmp_path, name, damage, message):
    with pytest.raises(InputError, match=message):
        wholepart.read(write_h5(tmp_path / "bad.h5", arrays | {name: damage(arrays[name])}))


def test_a_file_that_is_newer_empty_or_no_scene_file_is_refused(arrays, tmp_path):
    with pytest.raises(InputError, match=r"format 2.*upgrade"):
        wholepart.read(write_h5(tmp_path / "new.h5", arrays, version=2))
    with pytest.raises(InputError, match="no 'image'"):
        wholepart.read(write_h5(tmp_path / "other.h5", {"x": [1]}))
    with pytest.raises(InputError, match="is empty"):
        wholepart.read(write_h5(tmp_path / "empty.h5", {"image": arrays["image"][:0]}))


def test_a_folder_of_scene_files_gives_one_split(arrays, tmp_path):
    write_h5(tmp_path / "Train.H5", arrays)
    write_h5(tmp_path / "test.h5", {name: array[:2] for name, array in arrays.items()})
    assert [len(wholepart.read(data)) for data in (tmp_path, f"{tmp_path}:train")] == [2, 6]
    assert [len(part) for part in read_splits(str(tmp_path))] == [6, 2]
    training, test = read_splits(str(tmp_path / "Train.H5"))
    assert (len(training), len(test)) == (4, 2)
    assert test[0].image.equal(wholepart.read(tmp_path / "Train.H5")[4].image)


def test_a_file_cannot_pull_in_another(tmp_path):
    (tmp_path / "private").write_bytes(bytes(range(48)))
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file.create_dataset("image", (1, 1, 4, 4, 3), np.uint8, external=[(tmp_path / "private", 0, 48)])
    with pytest.raises(InputError, match="other files"):
        wholepart.read(tmp_path / "data.h5")


@pytest.mark.parametrize("kept", [0, 0.001, 0.1, 0.5, 0.999])
def test_a_truncated_file_is_named(data, kept):
    content = data.read_bytes()
    data.write_bytes(content[: int(kept * len(content))])
    with pytest.raises(InputError, match="truncated"):
        wholepart.read(data)


@pytest.mark.parametrize("chunks", [None, "scene", "view"])
@pytest.mark.parametrize("name", ["image", "label", "amodal", "intrinsics"])
def test_an_array_that_was_not_written_in_full_is_refused(name, chunks, arrays, tmp_path):
    shape = arrays[name].shape
    chunk = {None: None, "scene": (2, *shape[1:]), "view": (1, 1, *shape[2:])}[chunks]
    with h5py.File(write_h5(tmp_path / "a.h5", {key: arrays[key] for key in arrays if key != name}), "a") as file:
        array = file.create_dataset(name, shape, arrays[name].dtype, chunks=chunk)
        if chunks:
            array[:4] = arrays[name][:4]
        if chunks == "view":
            array[4, :3] = arrays[name][4, :3]
    place = {None: "scene 0|only 0 bytes", "scene": "scene 4, view 0", "view": "scene 4, view 3"}[chunks]
    with pytest.raises(InputError, match=f"'{name}' .*({place})"):
        wholepart.read(tmp_path / "a.h5")


def test_padding_may_be_left_unwritten(arrays, tmp_path):
    with h5py.File(write_h5(tmp_path / "a.h5", {"valid": np.tile([True, True, False, False], (6, 1))}), "a") as file:
        file.create_dataset("image", (6, 4, 16, 16, 3), np.uint8, chunks=(1, 1, 16, 16, 3))[:, :2] = 7
    assert wholepart.read(tmp_path / "a.h5").arrays([5])["image"].max((2, 3, 4)).tolist() == [[7, 7, 0, 0]]


@pytest.mark.parametrize(("chunks", "written"), [(None, 4), (None, 5), ((6, 2, 8, 8, 1), 3)])
def test_an_array_that_ends_in_zeros_is_reported(chunks, written, arrays, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("image", arrays["image"].shape, np.uint8, chunks=chunks)[:written] = arrays["image"][
            :written
        ]
    with pytest.warns(wholepart.DataWarning, match="written only in part"):
        wholepart.read(tmp_path / "a.h5")
