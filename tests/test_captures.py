"""Scenes of picture files with cameras: transforms.json, COLMAP and uORF."""

import json
import pickle
import shutil
import struct
import unicodedata

import numpy as np
import pytest
from conftest import read_h5, shared, write_h5
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image
from scipy.spatial.transform import Rotation
from world import EYES, LENS, SIZE, camera_to_world, photo, reprojection_error

import wholepart
from wholepart import DataWarning, InputError
from wholepart.visualise.inspection import convention_fault

OPENGL = np.diag([1, -1, -1, 1])
PINHOLE = dict(zip(("fl_x", "fl_y", "cx", "cy", "w", "h"), (*LENS, *SIZE), strict=True))


def write_transforms(
    folder, eyes=EYES, top=PINHOLE, name="images/v{}.png", listed=None, pose=lambda m: m @ OPENGL, **camera
):
    frames = []
    for i, eye in enumerate(eyes):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        photo(eye, **camera).save(folder / name.format(i))
        frames.append(
            {"file_path": (listed or name).format(i), "transform_matrix": pose(camera_to_world(eye)).tolist()}
        )
    (folder / "transforms.json").write_text(json.dumps({**top, "frames": frames}))
    return folder


def edit_frames(folder, change):
    content = json.loads((folder / "transforms.json").read_text())
    change(content["frames"])
    (folder / "transforms.json").write_text(json.dumps(content))


def radial(x, y, k1=-0.9, k2=0.5, p1=0.05, p2=-0.04):
    r2 = x * x + y * y
    gain = 1 + k1 * r2 + k2 * r2 * r2
    return x * gain + 2 * p1 * x * y + p2 * (r2 + 2 * x * x), y * gain + p1 * (r2 + 2 * y * y) + 2 * p2 * x * y


def fisheye(x, y):
    angle = np.arctan(np.hypot(x, y))
    return np.array([x, y]) / np.hypot(x, y) * angle * (1 + 3 * angle**2)


def write_colmap(folder, binary, model=("PINHOLE", 1, LENS), **camera):
    """Numbered against their names' order, and with keypoints in all but one."""
    (sparse := folder / "sparse/0").mkdir(parents=True)
    (folder / "images").mkdir()
    text, packed = ["# Image list"], struct.pack("<Q", 3)
    for number, i in enumerate([2, 0, 1]):
        name, to_camera = f"my view {i + 9}.png", np.linalg.inv(camera_to_world(EYES[i]))
        photo(EYES[i], **camera).save(folder / "images" / name)
        numbers = [*Rotation.from_matrix(to_camera[:3, :3]).as_quat(scalar_first=True), *to_camera[:3, 3]]
        text += [" ".join(map(str, [number + 5, *numbers, 7, name])), " ".join(["1.5 2.5 -1"] * 4 * i)]
        packed += struct.pack("<I7dI", number + 5, *numbers, 7) + name.encode() + struct.pack("<xQ", i) + bytes(24 * i)
    if binary:
        (sparse / "images.bin").write_bytes(packed)
        (sparse / "cameras.bin").write_bytes(struct.pack(f"<QIiQQ{len(model[2])}d", 1, 7, model[1], *SIZE, *model[2]))
    else:
        (sparse / "images.txt").write_text("\n".join(text) + "\n")
        (sparse / "cameras.txt").write_text("# Camera list\n" + " ".join(map(str, [7, model[0], *SIZE, *model[2]])))
    return folder


@pytest.mark.parametrize(
    "variant",
    [
        {},
        {"top": {"camera_angle_x": 2 * np.arctan(32 / 70)}, "lens": (70, 70, 32, 24), "listed": "./images/v{}"},
        {"top": {"y_fov": np.degrees(2 * np.arctan(24 / 70))}, "lens": (70, 70, 32, 24)},
        {
            "top": {name: 4.0 * value for name, value in PINHOLE.items()},
            "name": "images_4/v{}.png",
            "listed": "images/v{}.png",
        },
        {"top": PINHOLE | {"k1": -0.9, "k2": 0.5, "p1": 0.05, "p2": -0.04}, "distort": radial},
        {"top": PINHOLE | {"distortion_params": [-0.9, 0.5, 0, 0, 0.05, -0.04]}, "distort": radial},
        {"top": PINHOLE | {"camera_model": "OPENCV_FISHEYE", "k1": 3}, "distort": fisheye},
        {"listed": ".\\Images\\V{}.PNG"},
        {"listed": "C:\\Users\\me\\scan\\images\\v{}.png"},
        {"name": unicodedata.normalize("NFD", "vue d'été {}.png"), "listed": "vue d'été {}.png"},
        {"pose": lambda m: (m @ OPENGL)[:3]},
    ],
)
def test_transforms_reproject_a_known_point(variant, tmp_path):
    assert reprojection_error(write_transforms(tmp_path, **variant)) < 0.1


def test_the_check_sees_distortion_that_is_not_undone(tmp_path):
    assert reprojection_error(write_transforms(tmp_path, distort=radial)) > 0.25


def test_a_frames_own_lens_and_size_win(tmp_path):
    photo(EYES[1], (90, 90, 48, 30), (96, 60)).save(write_transforms(tmp_path) / "images/v1.png")
    edit_frames(
        tmp_path, lambda frames: frames[1].update(camera_angle_x=2 * np.arctan(48 / 90), cx=48, cy=30, w=96, h=60)
    )
    with pytest.warns(DataWarning, match="1 of the 3 pictures"):
        assert reprojection_error(tmp_path) < 0.1


@pytest.mark.parametrize("stored_upright", [False, True])
def test_exif_rotation_is_applied_only_if_the_camera_describes_the_turned_picture(stored_upright, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    picture = photo(EYES[0]) if stored_upright else photo(EYES[0]).transpose(Image.Transpose.ROTATE_90)
    picture.save(write_transforms(tmp_path) / "images/v0.png", exif=exif)
    assert reprojection_error(tmp_path) < 0.1


@pytest.mark.parametrize("size", [(24, 32), (40, 40), (30, 64), (96, 128)])
def test_resizing_and_cropping_carry_the_intrinsics(size, tmp_path):
    scenes = pickle.loads(pickle.dumps(wholepart.read(write_transforms(tmp_path)).resized(*size)))
    assert (scenes.size, reprojection_error(scenes) < 0.35) == (size, True)


def test_a_missing_frame_is_dropped_with_its_pose_and_scenes_differ_in_views(tmp_path):
    for name, count in (("scene 10", 3), ("scene 2", 2)):
        write_transforms(tmp_path / name, EYES[:count])
    (tmp_path / "scene 2/images/v0.png").unlink()
    photo(EYES[0]).save(tmp_path / "preview.png")
    with pytest.warns(DataWarning, match=r"dropped with their poses: images/v0.png in .*scene 2"):
        scenes = wholepart.read(tmp_path)
    assert scenes[:].valid.tolist() == [[True, False, False], [True, True, True]]
    assert reprojection_error(scenes) < 0.1


def test_views_come_in_the_order_listed(tmp_path):
    edit_frames(write_transforms(tmp_path), list.reverse)
    np.testing.assert_allclose(wholepart.read(tmp_path / "transforms.json")[0].cameras.pose[:, :3, 3], EYES[::-1])


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.full((4, 4), np.nan), "scene 1, view 2 is NaN"),
        (np.diag([1, 1, -1, 1]), "scene 1, view 2 is mirrored"),
        (np.zeros((4, 4)), "scene 1, view 2 holds no rotation"),
        (camera_to_world(EYES[0]).T, "scene 1, view 2 is transposed"),
        (np.eye(3), r"view 2 of .*second.*shape \(3, 3\)"),
    ],
)
def test_a_bad_pose_names_its_scene_and_view(matrix, message, tmp_path):
    write_transforms(tmp_path / "first")
    edit_frames(
        write_transforms(tmp_path / "second"), lambda frames: frames[2].update(transform_matrix=matrix.tolist())
    )
    with pytest.raises(InputError, match=message) as error:
        wholepart.read(tmp_path)
    assert "second" in str(error.value)


def test_a_folder_of_splits_gives_one_split(tmp_path):
    for name in ("train/a", "train/b", "Test/a"):
        write_transforms(tmp_path / name)
    assert [len(wholepart.read(data)) for data in (tmp_path, f"{tmp_path}:train")] == [1, 2]
    with pytest.raises(InputError, match="has no splits"):
        wholepart.read(f"{tmp_path / 'train/a'}:test")


def test_the_real_nerf_sample(tmp_path):
    shutil.copytree(shared("samples/nerf_lego"), tmp_path, dirs_exist_ok=True)
    with pytest.raises(InputError, match="none of the pictures"), pytest.warns(DataWarning, match="2 listed"):
        wholepart.read(tmp_path)
    for split in ("train", "val"):
        (tmp_path / split).mkdir()
        Image.new("RGBA", (50, 50)).save(tmp_path / split / "r_0.png")
    cameras = wholepart.read(tmp_path)[0].cameras
    np.testing.assert_allclose(cameras.intrinsics, [[69.444, 69.444, 25, 25]] * 2, atol=1e-3)
    np.testing.assert_allclose(
        cameras.pose[0, :3, 2:].T, [[-0.0133, 0.9539, 0.2997], [-0.0538, 3.8455, 1.2081]], atol=1e-4
    )


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize(
    "variant",
    [
        {},
        {
            "model": ("SIMPLE_RADIAL", 2, (70, 30, 25, -0.9)),
            "lens": (70, 70, 30, 25),
            "distort": lambda x, y: radial(x, y, -0.9, 0, 0, 0),
        },
        {"model": ("OPENCV", 4, (*LENS, -0.9, 0.5, 0.05, -0.04)), "distort": radial},
        {"model": ("OPENCV_FISHEYE", 5, (*LENS, 3, 0, 0, 0)), "distort": fisheye},
    ],
)
def test_colmap_reprojects_a_known_point(binary, variant, tmp_path):
    write_colmap(tmp_path, binary, **variant)
    for data in (tmp_path, tmp_path / "sparse/0"):
        assert reprojection_error(data) < 0.1
        np.testing.assert_allclose(wholepart.read(data)[0].cameras.pose[:, :3, 3], EYES, atol=1e-5)


def test_colmap_scenes_in_numbered_folders_are_all_read(tmp_path):
    for scene in (tmp_path / "0", tmp_path / "1"):
        write_colmap(scene, False)
        for file in list(scene.rglob("*.txt")):
            file.rename(scene / file.name)
    assert (len(wholepart.read(tmp_path)), reprojection_error(tmp_path) < 0.2) == (2, True)


def test_colmap_text_as_people_save_it(tmp_path):
    path = write_colmap(tmp_path, False) / "sparse/0/images.txt"
    path.write_text("\r\n".join(line + " " for line in path.read_text().splitlines() if "png" in line), "utf-8-sig")
    assert (wholepart.read(tmp_path).num_views, reprojection_error(tmp_path) < 0.1) == (3, True)


@pytest.mark.parametrize("binary", [False, True])
def test_an_unknown_lens_is_named(binary, tmp_path):
    with pytest.raises(InputError, match="EQUIRECTANGULAR is not supported"):
        wholepart.read(write_colmap(tmp_path, binary, ("EQUIRECTANGULAR", 17, SIZE)))


@pytest.mark.filterwarnings("ignore::wholepart.DataWarning")
@pytest.mark.parametrize("name", ["images.bin", "cameras.bin", "images.txt", "cameras.txt", "transforms.json"])
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(place=st.floats(0, 0.999), byte=st.none() | st.integers(0, 255))
def test_damage_gives_a_message_or_finite_cameras(name, place, byte, tmp_path):
    if not any(tmp_path.iterdir()):
        write_transforms(tmp_path) if name.endswith("json") else write_colmap(tmp_path, name.endswith("bin"))
    whole = (path := next(tmp_path.rglob(name))).read_bytes()
    at = int(place * len(whole))
    path.write_bytes(whole[:at] + (b"" if byte is None else bytes([byte]) + whole[at + 1 :]))
    try:
        assert wholepart.read(tmp_path)[0].cameras.pose.isfinite().all()
        assert byte is not None or not name.endswith("bin")
    except InputError:
        pass
    finally:
        path.write_bytes(whole)


def test_uorf_reprojects_a_known_point(tmp_path):
    for scene, view in np.ndindex(2, 3):
        stem = tmp_path / f"{3 * scene + view:05}_sc{scene:04}_az{view:02}"
        photo(EYES[view], (70, 350 / 240 * 64, 32, 32), (64, 64)).save(f"{stem}.png")
        Image.new("RGB", (64, 64)).save(f"{stem}_mask.png")
        np.savetxt(f"{stem}_RT.txt", camera_to_world(EYES[view]))
    (tmp_path / "imgNone_RT.txt").write_text("stray")
    assert (wholepart.read(tmp_path)[:].image.shape, reprojection_error(tmp_path) < 0.1) == ((2, 3, 64, 64, 3), True)


@pytest.mark.parametrize(
    ("pose", "fault"),
    [
        (lambda m: m @ OPENGL, None),
        (lambda m: m, "face away"),
        (np.linalg.inv, "camera-to-world"),
        (lambda m: np.linalg.inv(m @ OPENGL), "camera-to-world"),
    ],
)
def test_a_swapped_convention_is_spotted(pose, fault, tmp_path):
    found = convention_fault(wholepart.read(write_transforms(tmp_path, pose=pose)))
    assert found is None if fault is None else fault in found


class TestCommands:
    @pytest.fixture(autouse=True)
    def _commands(self):
        pytest.importorskip("tyro")

    def test_show_says_what_it_understood(self, command, tmp_path):
        write_transforms(tmp_path / "data/a", pose=lambda m: m)
        write_transforms(tmp_path / "data/b", EYES[:2], pose=lambda m: m)
        status, out, errors = command("data", "show", tmp_path / "data", "--out", tmp_path / "sheet.png")
        assert (
            status,
            "2 scenes of 2 to 3 views, 64x48" in out,
            "of transforms.json" in out,
            "face away" in errors,
        ) == (0, True, True, True)
        assert Image.open(tmp_path / "sheet.png").height > 400

    def test_convert_keeps_pixels_and_world_unless_told(self, command, tmp_path, monkeypatch):
        monkeypatch.setattr("wholepart.data.scene_set.BATCH_PIXELS", 2 * 64 * 48)  # a scene is written in pieces
        for name in "ab":
            write_transforms(tmp_path / "data" / name)
        command("data", "convert", tmp_path / "data", "--out", tmp_path / "same.h5")
        same = read_h5(tmp_path / "same.h5")
        np.testing.assert_array_equal(same["image"], [[photo(eye) for eye in EYES]] * 2)
        np.testing.assert_allclose(same["pose"][1], [camera_to_world(eye) @ OPENGL for eye in EYES], atol=1e-6)
        command("data", "convert", tmp_path / "data", "--out", tmp_path / "small.h5", "--size", "40x32")
        assert (wholepart.read(tmp_path / "small.h5").size, reprojection_error(tmp_path / "small.h5") < 0.35) == (
            (32, 40),
            True,
        )

    def test_large_scenes_are_predicted_and_scored_in_pieces(self, command, clevr, tmp_path, monkeypatch):
        data, results = write_h5(tmp_path / "data.h5", clevr.arrays(range(2))), []
        for pixels in (1 << 19, 3 * 64 * 64):
            monkeypatch.setattr("wholepart.data.scene_set.BATCH_PIXELS", pixels)
            words = ["welis3d-clevr-mv", data, "--observe", "0,3,6"]
            command("infer", *words, "--out", tmp_path / f"{pixels}.h5", "--posterior-samples", 0)
            results.append(
                (read_h5(tmp_path / f"{pixels}.h5"), json.loads(command("eval", *words, "--json")[1])["miou"])
            )
        np.testing.assert_allclose(results[0][0]["image"], results[1][0]["image"].astype(int), atol=4)
        assert results[0][1] == pytest.approx(results[1][1], abs=1e-3)

    @pytest.mark.filterwarnings("always::wholepart.CollapseWarning")
    def test_training_reads_folders_and_reports_a_collapse(self, command, tmp_path):
        for name, count in (("a", 3), ("b", 2)):
            write_transforms(tmp_path / "data" / name, EYES[:count])
        status, _, errors = command(
            "train",
            "welis3d",
            tmp_path / "data",
            "--out",
            tmp_path / "run",
            "--steps",
            3,
            "--slots",
            1,
            "--resolution",
            16,
        )
        assert (status, "slot usage" in errors, "collapsed" in errors) == (0, True, True)
        assert wholepart.load(tmp_path / "run").sample(1).render().image.shape == (1, 3, 48, 64, 3)
