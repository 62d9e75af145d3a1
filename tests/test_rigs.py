"""A fixed rig: calibration files as OpenCV writes them, and pictures that are named after their cameras."""

import json

import numpy as np
import pytest
from layouts import millimetres, put, radial
from scipy.spatial.transform import Rotation
from world import EYES, LENS, assert_shows_the_ball, ball, camera_to_world, photo, reprojection_error

import wholepart
from wholepart import DataWarning, InputError

pytestmark = pytest.mark.filterwarnings("error::wholepart.DataWarning")
K = np.array([[LENS[0], 0, LENS[2] - 0.5], [0, LENS[1], LENS[3] - 0.5], [0, 0, 1]])
D = np.array([[-0.9, 0.5, 0.05, -0.04, 0]])
TO_CAMERA = np.linalg.inv([camera_to_world(eye) for eye in EYES])


def storage(path, values):
    """Matrices by name, or such under a camera's name, in the form of FileStorage that the suffix asks for."""

    def entry(name, value, indent=""):
        if isinstance(value, dict):
            inner = "".join(entry(*item, indent + "   ") for item in value.items())
            return f"<{name}>{inner}</{name}>" if path.suffix == ".xml" else f"{indent}{name}:\n{inner}"
        if np.ndim(value) == 0:
            return f"<{name}>{value}</{name}>" if path.suffix == ".xml" else f"{indent}{name}: {value}\n"
        numbers = [f"{number:.16e}" for number in value.ravel()]
        head = {"rows": value.shape[0], "cols": value.shape[1], "dt": "d"}
        if path.suffix == ".xml":
            body = "".join(entry(*item) for item in (head | {"data": "\n " + " ".join(numbers)}).items())
            return f'<{name} type_id="opencv-matrix">{body}</{name}>\n'
        body = "".join(entry(*item, indent + "   ") for item in (head | {"data": f"[ {', '.join(numbers)} ]"}).items())
        return f"{indent}{name}: !!opencv-matrix\n{body}"

    def matrix(value):
        return {"type_id": "opencv-matrix", "rows": len(value), "cols": value.shape[1], "data": value.ravel().tolist()}

    body = "".join(entry(*item) for item in values.items())
    texts = {
        ".yml": f"%YAML:1.0\n---\n{body}",
        ".xml": f'<?xml version="1.0"?>\n<opencv_storage>\n{body}</opencv_storage>\n',
        ".json": json.dumps(values, default=matrix),
    }
    path.write_text(texts[path.suffix])


def flat(names=("0", "1", "2"), unit=1):
    values = {}
    for name, matrix in zip(names, TO_CAMERA, strict=True):
        rotation = Rotation.from_matrix(matrix[:3, :3]).as_rotvec()[:, None]
        values |= {f"K_{name}": K, f"dist_{name}": D, f"R_{name}": rotation, f"T_{name}": matrix[:3, 3:] / unit}
    return values


def photograph(folder, pattern="cam{camera}/{scene}.png", cameras=(0, 1, 2)):
    for scene in ("0009", "0010"):
        for camera, eye in zip(cameras, EYES, strict=False):
            put(folder / pattern.format(camera=camera, scene=scene), np.asarray(photo(eye, distort=radial)))


NESTED = {
    f"cam{i}": {"cameraMatrix": K, "distCoeffs": D, "R": matrix[:3, :3], "tvec": matrix[:3, 3:]}
    for i, matrix in enumerate(TO_CAMERA)
}
MULTICALIB = {"nCameras": 3, "pose_timestamp_7": np.eye(4)} | {
    f"camera_{name}_{i}": value
    for i, matrix in enumerate(TO_CAMERA)
    for name, value in (("matrix", K), ("distortion", D), ("pose", matrix))
}
ONE_LENS = {"camera_matrix": K * [[2], [2], [1]] + [[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]], "distortion_coefficients": D}
ONE_LENS |= {"image_width": 128, "image_height": 96} | {f"cam{i}_pose": camera_to_world(EYES[i]) for i in range(3)}


@pytest.mark.parametrize("suffix", ["yml", "xml", "json"])
@pytest.mark.parametrize("values", [flat(), NESTED, MULTICALIB, ONE_LENS], ids=["flat", "nested", "multi", "one lens"])
def test_a_calibration_reprojects_a_known_point(values, suffix, tmp_path):
    storage(tmp_path / f"result.{suffix}", values)
    photograph(tmp_path)
    for data in (tmp_path, tmp_path / f"result.{suffix}"):
        scenes = wholepart.read(data)
        assert (len(scenes), scenes.scene_name(1), scenes.view_names(1)[2]) == (2, "0010", "cam2-0010")
        assert reprojection_error(scenes) < 0.1


@pytest.mark.parametrize(
    ("pattern", "in_paths", "in_file"),
    [
        ("{scene}/Camera_{camera}.png", ("00", "01", "02"), ("0", "1", "2")),
        ("{scene}_cam{camera}_rgb.png", (0, 1, 2), ("1", "2", "3")),
        ("images/{camera}/{scene}.png", ("01", "02", "11"), ("01", "02", "11")),
        ("{scene}/{camera}.png", (0, 1, 2), ("0", "1", "2")),
        ("{camera}/color/{scene}.png", ("left", "top_left", "wrist"), ("left", "top_left", "wrist")),
    ],
)
def test_pictures_find_their_cameras(pattern, in_paths, in_file, tmp_path):
    values = flat(in_file)
    storage(tmp_path / "intri.yml", {key: value for key, value in values.items() if key[0] in "Kd"})
    storage(tmp_path / "extri.yml", {key: value for key, value in values.items() if key[0] in "RT"})
    photograph(tmp_path, pattern, in_paths)
    scenes = wholepart.read(tmp_path)
    assert (len(scenes), scenes.num_views, scenes.scene_name(0), reprojection_error(scenes) < 0.1) == (
        2,
        3,
        "0009",
        True,
    )


def test_a_stereo_pair_has_its_first_camera_for_the_world(tmp_path):
    between = TO_CAMERA[1] @ camera_to_world(EYES[0])
    values = {"M1": K, "D1": D, "M2": K, "D2": D, "R": between[:3, :3], "T": between[:3, 3:]}
    storage(tmp_path / "stereo.yml", values | {"R1": np.eye(3), "R2": np.eye(3), "P1": np.eye(3, 4)})
    photograph(tmp_path, "{camera}{scene}.png", ("left", "right"))
    pose = camera_to_world(EYES[0]) @ wholepart.read(tmp_path)[1].cameras.pose.numpy()
    np.testing.assert_allclose(pose[:, :3, 3], EYES[:2], atol=1e-5)
    np.testing.assert_allclose(-pose[1, :3, 2], camera_to_world(EYES[1])[:3, 2], atol=1e-5)


@pytest.mark.parametrize("pattern", ["cam{0}/{1}/7.png", "{1}/cam{0}/7.png", "7/cam{0}_{1}.png"])
@pytest.mark.parametrize(("unit", "stated"), [(1, {}), (0.001, {"metres_per_unit": 0.001}), (0.01, {})])
def test_a_rigs_depth_comes_in_the_unit_of_its_poses(pattern, unit, stated, tmp_path, recwarn):
    storage(tmp_path / "rig.yml", {key: v for key, v in flat(unit=unit).items() if "dist" not in key} | stated)
    for camera, eye in enumerate(EYES):
        image, depth, _ = ball(eye)
        put(tmp_path / pattern.format(camera, "rgb"), image)
        put(tmp_path / pattern.format(camera, "depth"), millimetres(depth))
    scenes = wholepart.read(tmp_path)
    assert_shows_the_ball(scenes, unit)
    assert (scenes.metres_per_unit, len(recwarn)) == (stated.get("metres_per_unit"), unit == 0.01)


def test_one_calibration_serves_all_splits(tmp_path):
    storage(tmp_path / "rig.yml", flat())
    photograph(tmp_path / "train")
    assert reprojection_error(f"{tmp_path}:train") < 0.1


def test_one_camera_gives_scenes_only_with_depth(tmp_path):
    storage(tmp_path / "camera.yml", {"camera_matrix": K})
    for frame, eye in enumerate(EYES):
        put(tmp_path / f"rgb/{frame}.png", ball(eye)[0])
    with pytest.warns(DataWarning, match="may hold cameras"):
        assert list(wholepart.read(tmp_path).fields) == ["image"]
    for frame, eye in enumerate(EYES):
        put(tmp_path / f"depth/{frame}.png", millimetres(ball(eye)[1]))
    assert_shows_the_ball(wholepart.read(tmp_path), scene=2, to_world=camera_to_world(EYES[2]))


def test_a_matrix_with_a_word_in_it_is_not_passed_over(tmp_path):
    storage(path := tmp_path / "rig.json", flat())
    path.write_text(path.read_text().replace("-0.9", '"n/a"', 1))
    with pytest.raises(InputError, match="'dist 0' is no rectangular array"):
        wholepart.read(path)


def test_a_camera_that_missed_a_scene_is_reported(tmp_path):
    storage(tmp_path / "rig.yml", flat())
    photograph(tmp_path)
    (tmp_path / "cam1/0010.png").unlink()
    with pytest.warns(DataWarning, match="camera 1 of 0010"):
        scenes = wholepart.read(tmp_path)
    assert (scenes.view_names(1), reprojection_error(scenes) < 0.1) == (["cam0-0010", "cam2-0010", ""], True)


@pytest.mark.parametrize(
    ("values", "pattern", "message"),
    [
        (flat(("a", "b", "c")), "cam{camera}/{scene}.png", "no pictures beside it are named"),
        ({key: value for key, value in flat().items() if key[0] in "Kd"}, "cam{camera}/{scene}.png", "no extrinsics"),
        (flat() | {"xi_0": 1.2}, "cam{camera}/{scene}.png", "omnidirectional"),
        (flat() | {"K_1": K.T}, "cam{camera}/{scene}.png", r"rig\.yml.*transpose"),
        (flat(), "{camera}/{camera}.png", "either could be"),
    ],
)
def test_a_rig_that_cannot_be_understood_is_named(values, pattern, message, tmp_path):
    storage(tmp_path / "rig.yml", values)
    photograph(tmp_path, pattern)
    with pytest.raises(InputError, match=message):
        wholepart.read(tmp_path / "rig.yml")


def test_labels_and_masks_find_their_photos(tmp_path):
    storage(tmp_path / "calibration.yml", {key: value for key, value in flat().items() if "dist" not in key})
    photograph(tmp_path)
    height, width = wholepart.read(tmp_path).size
    label = np.uint8(np.arange(width) < 9)[None].repeat(height, 0)
    for camera in range(3):
        for scene in ("0009", "0010"):
            put(tmp_path / f"cam{camera}/instance_masks/{scene}.png", label * np.uint8(camera + int(scene)))
    put(tmp_path / "masks/cam1.png", 255 * (1 - label))
    put(tmp_path / "cam2/mask/0010.png", 255 * (1 - label))
    arrays = wholepart.read(tmp_path).arrays([0, 1])
    assert arrays["label"][..., 0, 0].tolist() == [[9, 10, 11], [10, 11, 12]]
    assert (arrays["ignore"].sum((2, 3)) / label.sum()).tolist() == [[0, 1, 0], [0, 1, 1]]


def test_outlines_of_objects_and_coloured_labels_are_left_out_with_a_word(tmp_path):
    storage(tmp_path / "calibration.yml", flat())
    photograph(tmp_path)
    size = wholepart.read(tmp_path).size
    put(tmp_path / "cam0/mask/0009.png", 255 * np.eye(*size, dtype=np.uint8))
    put(tmp_path / "cam0/seg/0009.png", np.zeros((*size, 3), np.uint8))
    with pytest.warns(DataWarning, match="2 files look like masks"):
        scenes = wholepart.read(tmp_path)
    assert not scenes.fields.keys() & {"label", "ignore"}
