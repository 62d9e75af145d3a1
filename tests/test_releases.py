"""The field's released data sets: TFRecords, MulMON's files, the GMIOO authors' HDF5, and CLEVR-3D."""

import gzip
import json
import struct
import sys
import zlib
from io import BytesIO

import h5py
import numpy as np
import pytest
from conftest import shared
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image
from world import EYES, photo, reprojection_error

import wholepart
from wholepart import DataWarning, InputError
from wholepart.data import hdf5
from wholepart.data.readers import obsurf, tfrecord
from wholepart.data.readers.tfrecord import checksum

CLEVR_LENS = (70, 70, 32, 24)
pytestmark = pytest.mark.filterwarnings("error::wholepart.DataWarning")


def arrays_of(data):
    scenes = wholepart.read(data)
    return scenes.arrays(range(len(scenes)))


def record(**features):
    """An Example of strings and floats, framed as a TFRecord."""

    def field(number, content):
        length, digits = len(content), []
        while length > 127:
            digits, length = [*digits, length & 127 | 128], length >> 7
        return bytes([8 * number + 2, *digits, length]) + content

    def feature(value):
        if isinstance(value, np.ndarray):
            return field(2, field(1, value.astype("<f4").tobytes()))
        return field(1, b"".join(field(1, item) for item in value))

    payload = field(
        1, b"".join(field(1, field(1, name.encode()) + field(2, feature(value))) for name, value in features.items())
    )
    head = struct.pack("<Q", len(payload))
    return head + struct.pack("<I", checksum(head)) + payload + struct.pack("<I", checksum(payload))


def one_byte_each(array):
    return [bytes([value]) for value in array.ravel()]


@pytest.fixture(scope="module")
def gqn():
    """With 15 views and 20 degrees across, as Shepard-Metzler has."""
    frames, focal = [], 32 / np.tan(np.radians(10))
    for eye in 2 * EYES:
        photo(eye, (focal, focal, 32, 32), (64, 64)).save(file := BytesIO(), "JPEG", quality=95)
        frames.append(file.getvalue())
    forward = -EYES / np.linalg.norm(EYES, axis=1, keepdims=True)
    angles = np.column_stack([-np.arctan2(forward[:, 1], forward[:, 0]), np.arcsin(forward[:, 2])])
    return record(cameras=np.tile(np.hstack([2 * EYES, angles]), (5, 1)), frames=5 * frames)


def test_the_checksum_is_masked_crc32c():
    assert checksum(b"123456789") == ((0xE3069283 >> 15 | 0xE3069283 << 17) + 0xA282EAD8) % 2**32


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zlib.compress])
def test_gqn_reprojects_a_known_point(pack, gqn, tmp_path):
    for split, shards in (("train", 2), ("test", 1)):
        (tmp_path / split).mkdir()
        for shard in range(shards):
            (tmp_path / split / f"{shard + 1}-of-{shards}.tfrecord").write_bytes(pack(2 * gqn))
    assert (len(wholepart.read(f"{tmp_path}:train")), len(wholepart.read(tmp_path))) == (4, 2)
    assert reprojection_error(f"{tmp_path}:train") < 0.1


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zlib.compress])
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(place=st.floats(0, 0.999), flip=st.integers(0, 255))
def test_a_damaged_tfrecord_gives_a_message_or_the_right_data(pack, place, flip, gqn, tmp_path):
    (path := tmp_path / "a.tfrecord").write_bytes(whole := pack(gqn))
    expected, at = arrays_of(path), int(place * len(whole))
    path.write_bytes(whole[:at] + (bytes([whole[at] ^ flip]) + whole[at + 1 :] if flip % 4 else b""))
    try:
        found = arrays_of(path)
    except InputError:
        return
    np.testing.assert_equal(found, expected)


def test_a_field_of_view_that_was_not_measured_is_called_a_guess(tmp_path):
    photo(EYES[0]).save(frame := BytesIO(), "JPEG")
    (tmp_path / "a.tfrecord").write_bytes(record(cameras=np.ones(50), frames=[frame.getvalue()] * 10))
    with pytest.warns(DataWarning, match="45 degrees .* are a guess"):
        wholepart.read(tmp_path)


def test_opening_gqn_decodes_only_its_first_record(gqn, tmp_path):
    (tmp_path / "a.tfrecord").write_bytes(gqn * 3 + gqn[:-100] + bytes(100))
    scenes = wholepart.read(tmp_path).resized(32, 32)
    assert (len(scenes), scenes[2].cameras.intrinsics[0, 2]) == (4, 16)
    with pytest.raises(InputError, match=r"record 3 .* fails its checksum"):
        scenes[3]


def test_a_folder_of_tfrecords_gives_one_split_of_one_set(gqn, tmp_path):
    for name in ("objects_room_train", "objects_room_test_empty_room", "objects_room_test_six_objects"):
        (tmp_path / f"{name}.tfrecords").write_bytes(gqn)
    assert [path.stem for path in wholepart.read(f"{tmp_path}:train").source_paths()] == ["objects_room_train"]
    for data, message in (
        ("", "several sets"),
        (":val", "no split 'val'"),
        ("/objects_room_train.tfrecords:test", "no splits"),
    ):
        with pytest.raises(InputError, match=message):
            wholepart.read(f"{tmp_path}{data}")


def test_tfrecords_name_their_extra(gqn, tmp_path, monkeypatch):
    (tmp_path / "a.tfrecord").write_bytes(gqn)
    monkeypatch.setitem(sys.modules, "google_crc32c", None)
    tfrecord._crc32c.cache_clear()
    with pytest.raises(InputError, match=r"wholepart\[formats\]"):
        wholepart.read(tmp_path)


def test_a_record_that_claims_too_much_is_refused(tmp_path):
    head = struct.pack("<Q", 1 << 40)
    (tmp_path / "a.tfrecord").write_bytes(gzip.compress(head + struct.pack("<I", checksum(head))))
    with pytest.raises(InputError, match="limit"):
        wholepart.read(tmp_path)


@pytest.mark.parametrize("kind", ["dsprites", "binarized", "room", "cater"])
def test_multi_object_layouts(kind, tmp_path):
    rng, frames, backgrounds = np.random.default_rng(0), 33 if kind == "cater" else 1, 4 if kind == "room" else 1
    image = rng.integers(256, size=(frames, 64, 64, 1 if kind == "binarized" else 3), dtype=np.uint8)
    entity = rng.integers(backgrounds + 3, size=(frames, 64, 64))
    mask = 255 * np.eye(backgrounds + 3, dtype=np.uint8)[entity]
    features = {"image": one_byte_each(image[0]), "mask": one_byte_each(mask[0]), "x": np.zeros(4)}
    if kind in ("room", "cater"):
        encode = one_byte_each if kind == "room" else lambda array: [array.tobytes()]
        features = {"mask": encode(np.moveaxis(mask, 3, 1)), "image": encode(image)}
    (tmp_path / "set.tfrecords").write_bytes(gzip.compress(record(**features), 1))
    found = arrays_of(tmp_path)
    np.testing.assert_array_equal(found["image"][0], np.broadcast_to(image, (frames, 64, 64, 3)))
    np.testing.assert_array_equal(found["label"][0], (entity - backgrounds + 1).clip(0))


def test_the_real_tetrominoes():
    found = arrays_of(shared("samples/tetrominoes"))
    assert (len(found["image"]), found["image"][:2].sum((1, 2, 3, 4)).tolist()) == (10, [63600, 95400])
    assert np.bincount(found["label"][0].ravel()).tolist() == [925, 100, 100, 100]


def test_the_real_gqn_scenes():
    found = arrays_of(shared("samples/gqn_shepard_metzler/two_scenes.tfrecord"))
    assert found["image"].shape == (2, 15, 64, 64, 3)
    np.testing.assert_allclose(
        found["viewpoint"][0, 0, :5], [-1.2373, 1.0236, -2.921, np.sin(0.6912), np.cos(0.6912)], atol=1e-4
    )
    np.testing.assert_allclose(found["intrinsics"][0, 0], [181.48, 181.48, 32, 32], atol=0.01)
    np.testing.assert_allclose(found["pose"][..., :3, 3], 3.3333 * found["pose"][..., :3, 2], atol=1e-3)


@pytest.fixture
def mulmon(tmp_path):
    """Object 0 holds the top row and object 1 the bottom one, and their ranks change from view to view."""
    (tmp_path / "data").mkdir()
    orders, masks = [[0, 1], [1, 0], [0, 1]], np.zeros((3, 48, 64, 3))
    masks[:, 0, :, 1], masks[:, -1, :, 2], masks[:, 0, :, 0], masks[:, -1, :, 0] = (
        1,
        1,
        [[1], [2], [1]],
        [[2], [1], [2]],
    )
    with (tmp_path / "data/CLEVR_new_0.npy").open("wb") as file:
        np.savez(file, images=np.array([photo(eye, CLEVR_LENS).convert("RGBA") for eye in EYES], float), masks=masks)
    scene = {
        "data_path": "clevr_mv/data/CLEVR_new_0.npy",
        "camera": {"location": EYES.tolist()},
        "depth_orders": orders,
    }
    for split, count in (("train", 2), ("test", 1)):
        (tmp_path / f"clevr_mv_{split}.json").write_text(json.dumps({"scenes": [scene] * count}))
    return tmp_path


def test_mulmon_reprojects_a_known_point_and_keeps_objects_apart(mulmon):
    found = arrays_of(f"{mulmon}:train")
    assert (found["count"].tolist(), reprojection_error(mulmon) < 0.1) == ([2, 2], True)
    assert found["label"][0, :, [0, 1, -1], 0].tolist() == [[1] * 3, [0] * 3, [2] * 3]
    assert found["amodal"][0, 1, :, 0, 0].tolist() == [255, 0]


def test_mulmons_training_split_is_not_given_for_its_test_split(mulmon):
    (mulmon / "clevr_mv_test.json").unlink()
    assert len(wholepart.read(mulmon)) == 2
    with pytest.raises(InputError, match="no split 'test'"):
        wholepart.read(f"{mulmon}:test")


@pytest.mark.parametrize(
    "save", [lambda file, value: np.save(file, value), lambda file, value: np.savez(file, images=value)]
)
def test_nothing_is_unpickled(save, mulmon):
    with (mulmon / "data/CLEVR_new_0.npy").open("wb") as file:
        save(file, np.array({"images": 1}))
    with pytest.raises(InputError, match="pickle"):
        wholepart.read(mulmon)


@pytest.mark.parametrize("floats", [False, True])
def test_mulmons_jaco(floats, tmp_path):
    image = np.random.default_rng(0).integers(256, size=(2, 3, 8, 8, 3), dtype=np.uint8)
    with h5py.File(tmp_path / "gqn_jaco_test.h5", "w") as file:
        file["images"], file["viewpoints"] = image / 255 if floats else image, np.ones((2, 3, 7))
    np.testing.assert_equal(arrays_of(tmp_path), {"image": image, "viewpoint": np.ones((2, 3, 7))})


@pytest.mark.parametrize("name", ["gray-shapes", "rgb3-shapes"])
def test_the_gmioo_authors_layout_scores_as_our_own(name, tmp_path):
    ours = wholepart.read(name).subset(range(12))
    true, channels = (
        {key: array[:, 0] for key, array in ours.arrays(range(12)).items() if key != "count"},
        1 if "gray" in name else 3,
    )
    objects = np.concatenate([true["appearance"][..., :channels], true["amodal"][..., None]], -1)
    objects = np.take_along_axis(objects, true["order"].argsort(1)[..., None, None, None], 1)
    back = np.pad(true["background"][:, None, ..., :channels], [(0, 0)] * 4 + [(0, 1)], constant_values=255)
    layers = np.concatenate([objects, back], 1)
    with h5py.File(tmp_path / "set.h5", "w") as file:
        for group, count in (("train", 5), ("test", 12)):
            file[f"{group}/image"], file[f"{group}/layers"] = true["image"][:count, ..., :channels], layers[:count]
            file[f"{group}/segment"] = (layers[:count, ..., -1] > 127).argmax(1).astype(np.uint8)
    assert len(wholepart.read(f"{tmp_path / 'set.h5'}:train")) == 5
    means = wholepart.score(ours, tmp_path / "set.h5").means
    assert [means[key] for key in ("rmse", "layer_mse", "miou", "count", "ami")] == pytest.approx([0, 0, 1, 1, 1])
    assert means.get("order", 1) == 1
    with pytest.raises(InputError, match="no split 'general'"):
        wholepart.read(f"{tmp_path / 'set.h5'}:general")


def test_clevr_3d_reprojects_a_known_point_and_gives_depth_along_the_axis(tmp_path):
    np.savez(tmp_path / "metadata.npz", camera_pos=[EYES, EYES[::-1]], shape=[[1, 2, 0], [3, 0, 0]])
    rows, columns = np.mgrid[:48, :64] + 0.5
    wall = (1638.4 * 5 * np.sqrt(1 + ((rows - 24) ** 2 + (columns - 32) ** 2) / 70**2)).round().astype(np.uint16)
    for scene, view in np.ndindex(2, 3):
        pictures = {
            "images/img": photo(EYES[:: -1 if scene else 1][view], CLEVR_LENS),
            "masks/masks": Image.new("L", (64, 48), view),
            "depths/depths": Image.fromarray(wall),
        }
        for name, picture in pictures.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            picture.save(tmp_path / f"{name}_{scene}_{view}.png")
    found = arrays_of(tmp_path)
    assert (reprojection_error(tmp_path) < 0.1, found["count"].tolist(), found["label"][1, :, 0, 0].tolist()) == (
        True,
        [2, 1],
        [0, 1, 2],
    )
    np.testing.assert_allclose(found["depth"], 5, atol=1e-3)


@pytest.mark.parametrize("memory", [1 << 20, 0], ids=["in memory", "on disk"])
@pytest.mark.parametrize("name", ["train/image", "image"])
def test_each_block_of_a_compressed_array_is_inflated_once(name, memory, tmp_path, monkeypatch):
    image = np.random.default_rng(0).integers(256, size=(70, 1, 8, 8, 3), dtype=np.uint8)
    with h5py.File(tmp_path / "set.h5", "w") as file:
        file.create_dataset(name, data=image, chunks=(32, 1, 2, 2, 1), compression="gzip")
    scenes, blocks, read = wholepart.read(tmp_path / "set.h5", split="train"), [], h5py.Dataset.read_direct
    monkeypatch.setattr(hdf5, "MEMORY_BYTES", memory)
    monkeypatch.setattr(h5py.Dataset, "read_direct", lambda *given: blocks.append(read(*given)))
    monkeypatch.delattr(h5py.Dataset, "__getitem__")
    order = np.random.default_rng(1).permutation(70).tolist()
    np.testing.assert_array_equal(scenes.arrays(order)["image"], image[order])
    assert len(blocks) == 3


def test_the_gmioo_authors_first_release(tmp_path):
    rng = np.random.default_rng(0)
    image, label = rng.integers(256, size=(4, 3, 8, 6)), rng.integers(3, size=(4, 8, 6))
    with h5py.File(tmp_path / "shapes_data.h5", "w") as data, h5py.File(tmp_path / "shapes_labels.h5", "w") as labels:
        data["Image/valid"], labels["AMI/valid"] = np.float32(image / 255), np.float32(label)
    found = arrays_of(f"{tmp_path / 'shapes_data.h5'}:val")
    np.testing.assert_equal(found, {"image": image.transpose(0, 2, 3, 1)[:, None], "label": label[:, None]})


@pytest.mark.parametrize(
    ("extra", "kind", "numbers"),
    [
        ({}, "CLEVR-3D", [["0"], ["87000", "95000"]]),
        ({"shape_file": ["chair"]}, "MultiShapeNet", [["0", "75000"], ["95000"]]),
    ],
)
def test_obsurfs_splits_go_by_number_whichever_scenes_are_there(extra, kind, numbers, tmp_path):
    np.savez(tmp_path / "metadata.npz", camera_pos=np.ones((obsurf.RELEASE_SCENES, 1, 3), np.float32), **extra)
    for name, picture in (("images/img", np.zeros((6, 8), np.uint8)), ("depths/depths", np.full((6, 8), 16384, "u2"))):
        (tmp_path / name).parent.mkdir()
        for scene in (0, 75_000, 87_000, 95_000):
            Image.fromarray(picture).save(tmp_path / f"{name}_{scene}_0.png")
    with pytest.warns(DataWarning, match="are missing"):
        parts = [wholepart.read(f"{tmp_path}:{split}") for split in ("train", "test")]
    assert [[part.scene_name(i) for i in range(len(part))] for part in parts] == numbers
    assert kind in parts[0].kind
    assert (parts[0][0].depth == 10).all() == (kind == "MultiShapeNet")  # Its depth is along the axis already.

    np.savez(tmp_path / "metadata.npz", camera_pos=np.ones((1, 1, 3)), **extra)
    with pytest.raises(InputError, match="has no splits"), pytest.warns(DataWarning, match="3 pictures .* no camera"):
        wholepart.read(f"{tmp_path}:test")
