"""Poses as users have them: far from the origin, scaled, or in OpenCV's convention."""

import json

import numpy as np
import pytest
import torch
from conftest import read_h5, write_h5
from layouts import OPENGL, write_colmap, write_transforms
from scipy.spatial.transform import Rotation
from world import EYES, LENS, POINT, camera_to_world, photo

import wholepart
from wholepart import Cameras, InputError, Views
from wholepart.data.scene_file import write_scene_file, write_set
from wholepart.visualise.inspection import convention_fault

UTM = np.array([583214.37, 4507345.81, 31.2])
POSES = np.array([camera_to_world(eye) @ OPENGL for eye in EYES])
IMAGES = np.array([photo(eye) for eye in EYES])


def moved(pose, origin=UTM):
    return pose + np.pad(np.reshape(origin, (3, 1)), [(0, 1), (3, 0)])


def far_transforms(folder):
    return write_transforms(folder, pose=lambda pose: moved(pose @ OPENGL))


def far_colmap(folder):
    path = write_colmap(folder, False) / "sparse/0/images.txt"
    lines = []
    for view, pose in enumerate(np.linalg.inv(moved(POSES) @ OPENGL)):
        numbers = [*Rotation.from_matrix(pose[:3, :3]).as_quat(scalar_first=True), *pose[:3, 3]]
        lines.append(" ".join(map(str, [view, *numbers, 7, f"my view {view + 9}.png"])))
    path.write_text("\n\n".join(lines))
    return folder


def far_bop(folder):
    cameras = {}
    (folder / "rgb").mkdir()
    for view, pose in enumerate(np.linalg.inv(moved(POSES) @ OPENGL)):
        photo(EYES[view]).save(folder / f"rgb/{view:06}.png")
        cameras[view] = {"cam_K": [70, 0, 30, 0, 70, 24, 0, 0, 1], "cam_R_w2c": pose[:3, :3].tolist()}
        cameras[view]["cam_t_w2c"] = pose[:3, 3].tolist()
    (folder / "scene_camera.json").write_text(json.dumps(cameras))
    return folder


def far_file(folder):
    return write_h5(folder / "far.h5", {"image": IMAGES[None], "pose": moved(POSES)[None].astype(">f8")})


@pytest.mark.parametrize("write", [far_transforms, far_colmap, far_bop, far_file])
def test_far_poses_stay_exact_from_a_reader_to_a_written_file(write, tmp_path):
    scenes = wholepart.read(write(tmp_path)).resized(24, 32)
    write_set(tmp_path / "out.h5", scenes)
    one_by_one = torch.cat([scenes.cameras([0], [view]).resized(3, 4).pose[0] for view in range(3)])
    for pose in (scenes[0].cameras.pose, one_by_one, read_h5(tmp_path / "out.h5")["pose"][0]):
        np.testing.assert_allclose(pose, moved(POSES), rtol=0, atol=1e-6)
    assert convention_fault(scenes) is None


@pytest.mark.parametrize(
    ("pose", "dtype"),
    [
        (POSES, torch.float32),
        (moved(POSES, [2000, 1500, 0]), torch.float32),
        (POSES * [1, 1, 1, 1e6] / [[1], [1], [1], [1e6]], torch.float32),
        (POSES[0], torch.float32),
        (np.float32(moved(POSES)), torch.float32),
        (moved(POSES), torch.float64),
        (moved(POSES[0]), torch.float64),
        (moved(POSES) * [1, 1, 1, 1e-3] / [[1], [1], [1], [1e-3]], torch.float64),
    ],
    ids=["near", "a site", "micrometres", "one view", "float32", "far", "one far view", "kilometres"],
)
def test_poses_are_float64_only_where_float32_would_move_them(pose, dtype):
    assert Cameras(pose).pose.dtype == dtype


def test_a_far_scene_after_a_near_one_stays_exact(tmp_path):
    scenes = [Views(IMAGES, POSES), Views(IMAGES[:2], moved(POSES[:2]))]
    np.testing.assert_array_equal(Views.stack(scenes).cameras.pose[1, :2], moved(POSES[:2]))
    batches = [{"image": IMAGES[None], "pose": pose[None]} for pose in (np.float32(POSES), moved(POSES))]
    write_scene_file(tmp_path / "a.h5", batches, 2, 3)
    np.testing.assert_array_equal(read_h5(tmp_path / "a.h5")["pose"], [np.float32(POSES), moved(POSES)])


@pytest.mark.parametrize("with_poses", [False, True])
@pytest.mark.parametrize(("origin", "dtype"), [(UTM, np.float64), (np.zeros(3), np.float32)])
def test_positions_are_as_exact_as_poses(origin, dtype, with_poses, tmp_path):
    stored = {"image": IMAGES[None], "position": np.array([[POINT + origin, [np.nan] * 3]])}
    stored |= {"pose": moved(POSES, origin)[None]} if with_poses else {}
    write_set(tmp_path / "b.h5", wholepart.read(write_h5(tmp_path / "a.h5", stored)))
    np.testing.assert_array_equal(read_h5(tmp_path / "b.h5")["position"], dtype(stored["position"]), strict=True)


@pytest.mark.parametrize(
    ("scaled", "eyes"),
    [
        (0.0012 * POSES, 0.0012 * EYES),
        (-2 * POSES, 2 * EYES),
        (np.array([0.5, 1, -3])[:, None, None] * POSES, EYES),
        (POSES * [0.01, 0.02, 0.01, 1], EYES),
        (POSES * [[1], [1], [1], [0]], EYES),
    ],
    ids=["one factor", "a negative one", "one for each view", "the rotation alone", "no last row"],
)
def test_a_scaled_matrix_gives_a_rigid_pose(scaled, eyes, tmp_path):
    expected = POSES.copy()
    expected[:, :3, 3] = eyes
    matrices = iter(scaled)
    stored = write_h5(tmp_path / "a.h5", {"image": IMAGES[None], "pose": scaled[None]})
    np.testing.assert_allclose(Cameras(scaled).pose, expected, atol=1e-6)
    for scenes in map(wholepart.read, (stored, write_transforms(tmp_path / "a", pose=lambda _: next(matrices)))):
        np.testing.assert_allclose(scenes.arrays([0], views=[2])["pose"][0], expected[2:], atol=1e-6)
        assert scenes[0].cameras.pose.dtype == torch.float32


def test_opencvs_matrix_and_axes_are_taken_by_name():
    matrix = [[70, 0, 29.5], [0, 66, 24.5], [0, 0, 1]]
    for given in (matrix, [matrix] * 3):
        cameras = Views(IMAGES, POSES @ OPENGL, K=given, convention="OpenCV").cameras
        np.testing.assert_allclose(cameras.pose, POSES, atol=1e-6)
        np.testing.assert_array_equal(cameras.intrinsics, [LENS] * 3)
    for given, message in (
        ({"intrinsics": matrix}, "as K="),
        ({"K": np.transpose(matrix)}, "transpose"),
        ({"K": matrix, "intrinsics": LENS}, "one of them"),
        ({"convention": "ros"}, "'opengl' .* or 'opencv'"),
    ):
        with pytest.raises(InputError, match=message):
            Cameras(POSES, **given)


def test_one_view_needs_no_view_axis_and_stacks_with_others():
    one = Views(IMAGES[0], POSES[0], LENS, depth=np.ones((48, 64)), ignore=np.eye(48, 64))
    batch = Views.stack([Views(IMAGES, POSES, LENS), one])
    assert (batch.depth.sum((2, 3)).tolist(), batch.ignore.sum((2, 3)).tolist()) == (
        [[0, 0, 0], [48 * 64, 0, 0]],
        [[0, 0, 0], [48, 0, 0]],
    )
    assert (batch.depth.dtype, batch.ignore.dtype) == (torch.float32, torch.bool)
    with pytest.raises(InputError, match=r"ignore has shape \(64, 48\)"):
        Views(IMAGES[0], ignore=np.eye(64, 48))
