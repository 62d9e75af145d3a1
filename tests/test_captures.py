"""Scenes of picture files with cameras: transforms.json, COLMAP and uORF."""

import json
import pickle
import shutil
import unicodedata

import numpy as np
import pytest
from conftest import read_h5, shared, write_h5
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from layouts import OPENGL, PINHOLE, edit_frames, exif, fisheye, radial, write_colmap, write_transforms
from PIL import Image
from world import EYES, LENS, SIZE, camera_to_world, photo, reprojection_error

import wholepart
from wholepart import DataWarning, InputError
from wholepart.data.readers import colmap
from wholepart.visualise.inspection import convention_fault

COEFFICIENTS = [0.1, -0.05, 0.02, -0.03, 0.04, 0.01, -0.02, 0.03, 0.01, -0.01, 0.02, 0.015]
UNSIZED = dict(zip(("fl_x", "fl_y", "cx", "cy"), LENS, strict=True))
UNSIZED_TWICE = {name: 2 * value for name, value in UNSIZED.items()}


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
        {"top": UNSIZED_TWICE, "name": "images_2/v{}.png", "listed": "images/v{}.png"},
        {"top": UNSIZED_TWICE, "name": "images_2/v{}.png"},
        {"top": UNSIZED, "name": "images_2/v{}.png", "listed": "images/v{}.png"},
        {"top": {"fl_x": 1120}, "lens": (70, 70, 32, 24), "name": "images_16/v{}.png", "listed": "images/cam0/v{}.png"},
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
    picture = photo(EYES[0]) if stored_upright else photo(EYES[0]).transpose(Image.Transpose.ROTATE_90)
    picture.save(write_transforms(tmp_path) / "images/v0.png", exif=exif(6))
    assert reprojection_error(tmp_path) < 0.1


@pytest.mark.parametrize("top", [PINHOLE, UNSIZED, {"fl_x": 70}])
@pytest.mark.parametrize(("suffix", "orientation"), [("png", 3), ("png", 6), ("tif", 3), ("tif", 6), ("tif", 7)])
def test_exif_rotation_is_not_applied_against_the_poses(top, suffix, orientation, tmp_path):
    lens = LENS if "cx" in top else (70, 70, 32, 24)
    write_transforms(tmp_path, top=top, name="v{}." + suffix, lens=lens)
    for view, eye in enumerate(EYES):
        photo(eye, lens).save(tmp_path / f"v{view}.{suffix}", exif=exif(orientation))
    assert reprojection_error(tmp_path) < 0.1


def test_a_principal_point_tells_that_the_poses_are_of_the_upright_picture(tmp_path):
    write_transforms(tmp_path, top=UNSIZED)
    for view, eye in enumerate(EYES):
        photo(eye).transpose(Image.Transpose.ROTATE_90).save(tmp_path / f"images/v{view}.png", exif=exif(6))
    assert reprojection_error(tmp_path) < 0.1


def test_intrinsics_of_another_size_are_not_taken_in_silence(tmp_path):
    with pytest.warns(DataWarning, match="principal point lies outside 3 pictures"):
        wholepart.read(write_transforms(tmp_path, top={name: 4 * value for name, value in UNSIZED.items()}))


@pytest.mark.parametrize("key", ["latlong", "equirectangular", "orthographic", "ftheta_p0"])
@pytest.mark.parametrize("top", [PINHOLE, {}])
def test_instant_ngps_other_lenses_are_refused_by_name(key, top, tmp_path):
    with pytest.raises(InputError, match=f"its lens is {key.removesuffix('_p0').upper()}"):
        wholepart.read(write_transforms(tmp_path, top=top | {key: 1}))


def test_a_moving_camera_is_read_at_its_start(tmp_path):
    def move(frames):
        for frame in frames:
            frame.update(transform_matrix_start=frame.pop("transform_matrix"), transform_matrix_end=np.eye(4).tolist())

    edit_frames(write_transforms(tmp_path), move)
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
    with (
        pytest.warns(DataWarning, match=r"dropped with their poses: images/v0.png in .*scene 2"),
        pytest.warns(DataWarning, match=r"belong to no scene .*preview.png"),
    ):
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
        {"model": ("FISHEYE", 15, LENS), "distort": lambda x, y: fisheye(x, y, 0)},
        {"model": ("THIN_PRISM_FISHEYE", 10, (*LENS, 3, *[0] * 7)), "distort": fisheye},
    ],
)
def test_colmap_reprojects_a_known_point(binary, variant, tmp_path):
    write_colmap(tmp_path, binary, **variant)
    for data in (tmp_path, tmp_path / "sparse/0"):
        assert reprojection_error(data) < 0.1
        np.testing.assert_allclose(wholepart.read(data)[0].cameras.pose[:, :3, 3], EYES, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "coefficients", "expected"),
    [
        ("FULL_OPENCV", COEFFICIENTS[:8], [571.2657, 96.3574]),
        ("FOV", [0.9], [574.3964, 94.2277]),
        ("THIN_PRISM_FISHEYE", COEFFICIENTS[:8], [546.3989, 113.0295]),
        ("RAD_TAN_THIN_PRISM_FISHEYE", COEFFICIENTS, [551.7766, 113.8012]),
        ("DIVISION", [-0.2], [564.9812, 99.6508]),
        ("EUCM", [0.6, 1.1], [556.5916, 104.4832]),
    ],
)
def test_colmaps_lenses_bend_a_ray_as_colmap_does_and_back(name, coefficients, expected):
    """The expected pixels are what pycolmap 4.2 gives for the ray (0.5, -0.3, 1)."""
    lens = colmap._size_and_lens(name, 640, 480, [500, 480, 330, 235, *coefficients])[1]
    pinhole = np.array([330 + 500 * 0.5]), np.array([235 - 480 * 0.3])
    np.testing.assert_allclose(np.ravel(lens.distorted(*pinhole)), expected, atol=1e-3)
    np.testing.assert_allclose(lens.undistorted(*np.array(expected)[:, None]), pinhole, atol=0.03)


def test_the_largest_of_colmaps_models_is_read_unless_another_is_named(tmp_path):
    shutil.copytree(write_colmap(tmp_path, False) / "sparse/0", tmp_path / "sparse/1")
    first = tmp_path / "sparse/0/images.txt"
    first.write_text("\n".join(first.read_text().splitlines()[:3]))
    for data in (tmp_path, tmp_path / "sparse"):
        with pytest.warns(DataWarning, match=r"largest is read, .*1 \(3 views\).*0 \(1 views\)"):
            assert wholepart.read(data).num_views == 3
    with pytest.warns(DataWarning, match="2 pictures belong to no scene or have no pose"):
        assert wholepart.read(first.parent).num_views == 1


def test_gaussian_splattings_distorted_model_is_of_its_input_photos(tmp_path):
    write_colmap(tmp_path / "distorted", True, ("OPENCV", 4, (*LENS, -0.9, 0.5, 0.05, -0.04)), distort=radial)
    (tmp_path / "distorted/images").rename(tmp_path / "input")
    write_colmap(tmp_path, True)
    for data, home in ((tmp_path, "images"), (tmp_path / "distorted/sparse/0", "input")):
        scenes = wholepart.read(data)
        assert (scenes.source_paths()[-1].parent.name, scenes.scene_name(0)) == (home, tmp_path.name)
        assert reprojection_error(scenes) < 0.1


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
    with pytest.warns(DataWarning, match="6 files look like masks"):
        scenes = wholepart.read(tmp_path)
    assert (scenes[:].image.shape, reprojection_error(scenes) < 0.1) == ((2, 3, 64, 64, 3), True)
    assert scenes.scene_name(1) == "sc0001"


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
