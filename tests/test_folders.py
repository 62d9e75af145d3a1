"""Nothing in a user's folder is dropped, or taken for something else, without a word; and a set knows its source."""

import pickle
import sys

import h5py
import numpy as np
import pytest
from conftest import write_h5
from layouts import PINHOLE, edit_frames, exif, put, write_transforms
from PIL import Image, JpegImagePlugin
from world import EYES, LENS, photo, reprojection_error

import wholepart
from wholepart import DataWarning, InputError
from wholepart.data.scene_file import write_set

pytestmark = pytest.mark.filterwarnings("error::wholepart.DataWarning")
COLOUR, GREY = np.zeros((4, 6, 3), np.uint8), np.zeros((4, 6), np.uint8)


def fill(folder, photos, greys=()):
    for name in (*photos, *greys):
        put(folder / name, GREY if name in greys else COLOUR)
    return folder


def files_read(folder, scenes):
    return sorted(path.relative_to(folder).as_posix() for path in scenes.source_paths())


@pytest.mark.parametrize(
    ("photos", "coloured_layers", "grey_layers"),
    [
        (["0-color.png", "1-color.png"], ["1-normal.png"], ["0-depth.png", "0-label.png"]),
        (["a/0.png", "a/1.png"], ["a/0_Mask.png", "a/depthMap001.png"], []),
        (["CLEVR_image_0.png"], ["CLEVR_mask_0_3.png"], []),
        (["color.png"], [], ["workspace_mask.png"]),
        (["rgb_17.5.png"], [], ["depth_17.7.png"]),
        (["0.jpg", "1.jpg"], [], ["0.png", "1.jpg.png"]),
        (["rgb/0.png", "rgb/1.png"], ["normals/0.png"], ["depth/0.png", "depth/1.png"]),
        (["a/color/0.png", "b/color/0.png"], ["a/masks/0.png"], []),
        (["images/0.png"], ["segmentation/0.png"], []),
        (["0.png"], ["masks/0.png", "masks/1.png"], []),
        (["0.png", "1.png"], [], ["0_d.png", "1_d.png"]),
        (["a/image_0.png", "a/image_1.png"], [], ["a/gt_00.png", "a/gt_01.png"]),
        (["a/0.png", "b.1/0.png"], ["b.1_normals/0.png"], ["a_masks/0.png"]),
    ],
)
def test_layers_are_not_taken_for_photos(photos, coloured_layers, grey_layers, tmp_path):
    fill(tmp_path, photos + coloured_layers, grey_layers)
    with pytest.warns(DataWarning, match=f"^{len(coloured_layers + grey_layers)} .* left out"):
        assert files_read(tmp_path, wholepart.read(tmp_path)) == photos


@pytest.mark.parametrize(
    "photos",
    [["cat.png", "gas mask.png"], ["defect_1.png", "normal_1.png"], ["defect/0.png", "normal/0.png"], ["mask_1.png"]],
)
def test_photos_are_not_taken_for_layers(photos, tmp_path):
    assert files_read(tmp_path, wholepart.read(fill(tmp_path, photos))) == photos


@pytest.mark.parametrize(
    ("colour", "grey"),
    [(["0.png"], ["1.png"]), (["cat_1.png", "dog_2.png"], ["dog_1.png"]), (["cat_1.png"], ["dog_1.png", "dog_2.png"])],
)
def test_grey_photos_are_read_among_coloured_ones(colour, grey, tmp_path):
    assert files_read(tmp_path, wholepart.read(fill(tmp_path, colour, grey))) == sorted(colour + grey)


def test_a_picture_without_a_suffix_is_named(tmp_path):
    (fill(tmp_path, ["0.png", "1.png"]) / "1.png").rename(tmp_path / "download")
    (tmp_path / "LICENSE").write_text("Free.")
    with pytest.warns(DataWarning, match="^1 .*no suffix.*download"):
        wholepart.read(tmp_path)


def test_a_sheet_among_the_photos_is_no_photo(command, tmp_path):
    fill(tmp_path, ["0.png", "1.png"])
    assert command("data", "show", tmp_path, "--out", tmp_path / "sheet.png")[0] == 0
    with pytest.warns(DataWarning, match=r"left out.*sheet\.png"):
        assert files_read(tmp_path, wholepart.read(tmp_path)) == ["0.png", "1.png"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a/2.DNG", "cannot read; save them"),
        ("a/walk.mov", "videos"),
        ("a/poses_bounds.npy", "may hold cameras"),
        ("a/more/2.png", "belong to no scene"),
        ("a/depth_0.exr", "layers"),
    ],
)
def test_what_is_left_out_is_named(name, message, tmp_path):
    (fill(tmp_path, ["a/0.png", "a/1.png"]) / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(b"")
    with pytest.warns(DataWarning, match=f"{message}.*{name.rpartition('/')[2]}"):
        assert wholepart.read(tmp_path).num_views == 2


def test_further_frames_and_dead_links_are_named(tmp_path):
    Image.new("L", (6, 4)).save(tmp_path / "a.gif", append_images=[Image.new("L", (6, 4), 200)])
    (tmp_path / "b.png").symlink_to(tmp_path / "gone.png")
    with pytest.warns(DataWarning, match="several frames"), pytest.warns(DataWarning, match="lead nowhere.*b.png"):
        wholepart.read(tmp_path)


def test_a_folder_of_only_unknown_pictures_says_so(tmp_path):
    (tmp_path / "IMG_1.CR2").write_bytes(b"")
    for data in (tmp_path, tmp_path / "IMG_1.CR2"):
        with pytest.raises(InputError, match=r"IMG_1\.CR2.*as PNG or JPEG"):
            wholepart.read(data)


def test_results_in_the_datas_folder_are_no_scenes(tmp_path):
    fill(tmp_path, ["a/0.png", "run/preview.png"])
    for name in ("run.json", "weights.safetensors"):
        (tmp_path / "run" / name).touch()
    assert files_read(tmp_path, wholepart.read(tmp_path)) == ["a/0.png"]


@pytest.mark.parametrize("names", [["kitchen", "test"], ["kitchen", "test", "train"], ["lab", "val"]])
def test_a_scene_may_have_the_name_of_a_split(names, tmp_path):
    for name in names:
        write_transforms(tmp_path / "train" / name)
    for data in (tmp_path / "train", f"{tmp_path}:train"):
        scenes = wholepart.read(data)
        assert [scenes.scene_name(i) for i in range(len(scenes))] == names


def test_a_scene_of_plain_pictures_may_too(tmp_path):
    assert len(wholepart.read(fill(tmp_path, ["kitchen/0.png", "office/0.png", "test/0.png"]))) == 3


def test_what_lies_beside_the_splits_is_named(tmp_path):
    fill(tmp_path, ["train/0.png", "validation/0.png", "extra/0.png"])
    with pytest.warns(DataWarning, match=r"^1 pictures .*extra"):
        assert files_read(tmp_path, wholepart.read(f"{tmp_path}:val")) == ["validation/0.png"]


@pytest.mark.parametrize("name", ["clevr-mv", "gray-shapes", "jaco"])
def test_the_users_data_wins_over_a_named_set(name, tmp_path, monkeypatch):
    monkeypatch.chdir(fill(tmp_path, [f"{name}/train/0.png", f"{name}/train/1.png", f"{name}/test/0.png"]))
    for data, count in ((name, 1), (f"{name}:train", 2)):
        with pytest.warns(DataWarning, match="not the named set"):
            assert len(wholepart.read(data)) == count
    assert len(wholepart.read(f"./{name}")) == 1


def test_a_named_set_wins_over_a_folder_without_data(tmp_path, monkeypatch):
    monkeypatch.chdir(fill(tmp_path, ["clevr-mv/preview.png", "clevr-aug/scene-0000/overview.png"]))
    for name in ("clevr-mv/run.json", "clevr-mv/weights.safetensors", "clevr-aug/scene-0000/scene.json"):
        (tmp_path / name).touch()
    assert [len(wholepart.read(name)) for name in ("clevr-mv", "clevr-aug")] == [200, 200]


def test_the_home_folder_is_expanded_in_names_and_in_lists(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    write_transforms(tmp_path / "data/train", name="../../photos/{}.png", listed="~/photos/{}.png")
    assert reprojection_error("~/data:train") < 0.1


def test_names_and_units_survive_every_way_that_a_set_travels(tmp_path):
    write_transforms(tmp_path / "data/desk 2", EYES[:2], name="IMG_{}.final.png")
    write_transforms(tmp_path / "data/étagère")
    scenes = wholepart.read(tmp_path / "data").subset([1, 0]).resized(12, 12)
    write_set(tmp_path / "a.h5", scenes)
    for other in (
        scenes,
        pickle.loads(pickle.dumps(scenes)),
        pickle.loads(pickle.dumps(wholepart.read(tmp_path / "a.h5"))),
    ):
        part = other.subset([1, 0]).shrunk(6)
        assert [part.scene_name(0), part.scene_name(1)] == ["desk 2", "étagère"]
        assert part.view_names(0) == ["IMG_0.final", "IMG_1.final", ""]
    assert set(scenes.source_paths()) == {path for path in (tmp_path / "data").rglob("*") if path.is_file()}

    with h5py.File(tmp_path / "b.h5", "w") as file:
        file["image"], file.attrs["metres_per_unit"] = COLOUR[None, None], 0.01
    write_set(tmp_path / "c.h5", wholepart.read(tmp_path / "b.h5").resized(2, 2))
    converted = wholepart.read(tmp_path / "c.h5")
    assert (converted.metres_per_unit, converted.scene_name(0), converted.view_names(0)) == (0.01, None, None)
    assert converted.source_paths() == [tmp_path / "c.h5"]


def test_names_differ_and_are_fit_for_files(tmp_path):
    for view, name in enumerate(["left/a.png", "right/a.png", "right/A.jpg"]):
        put(tmp_path / name, np.asarray(photo(EYES[view])))
    write_transforms(tmp_path, name="left/a.png", listed="{}")
    names = iter(["left/a.png", "right/a.png", "right/A.jpg"])
    edit_frames(tmp_path, lambda frames: [frame.update(file_path=next(names)) for frame in frames])
    assert wholepart.read(tmp_path).view_names(0) == ["left-a", "right-a", "right-A-2"]

    stored = {"image": np.zeros((3, 1, 2, 2, 3), np.uint8), "scene_name": [b"../up", b"x", b"X"]}
    scenes = wholepart.read(write_h5(tmp_path / "a.h5", stored))
    assert [scenes.scene_name(i) for i in range(3)] == ["_._up", "x", "X-2"]


def test_a_mask_goes_back_onto_a_scene_files_view(data):
    scenes = wholepart.read(data).resized(4, 8)
    label = np.arange(1, 33).reshape(4, 8)
    expected = np.pad(label.repeat(2, 0).repeat(2, 1), [(4, 4), (0, 0)])
    np.testing.assert_array_equal(scenes.to_photo(1, 2, label), expected)
    with pytest.raises(InputError, match=r"expected \(4, 8\)"):
        scenes.to_photo(1, 2, label.T)


@pytest.mark.parametrize("top", [PINHOLE, PINHOLE | {"k1": 1e-6}], ids=["pinhole", "lens"])
def test_a_large_jpeg_is_decoded_reduced_and_in_place(top, tmp_path, monkeypatch):
    """Its sides are no multiples of 8, and it is stored turned, so the reduced picture's last pixels are partial."""
    write_transforms(tmp_path, EYES[:1], top, name="a.jpg")
    large = photo(EYES[0], np.multiply(LENS, 20.25), (1296, 972))
    large.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "a.jpg", exif=exif(6), quality=95)
    decoded, load = [], JpegImagePlugin.JpegImageFile.load
    monkeypatch.setattr(JpegImagePlugin.JpegImageFile, "load", lambda self: decoded.append(self.size) or load(self))
    assert reprojection_error(wholepart.read(tmp_path).resized(96, 128).resized(30, 36)) < 0.03
    assert set(decoded) <= {(122, 162), (243, 324)}


def test_heic_is_read_or_names_its_extra(tmp_path, monkeypatch):
    heif = pytest.importorskip("pillow_heif")
    heif.from_pillow(photo(EYES[0])).save(tmp_path / "IMG_1.HEIC", quality=95)
    found = wholepart.read(tmp_path).arrays([0])["image"][0, 0]
    np.testing.assert_allclose(found, np.asarray(photo(EYES[0]), int), atol=6)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(InputError, match=r"IMG_1\.HEIC.*wholepart\[sfm\]"):
        wholepart.read(tmp_path)
