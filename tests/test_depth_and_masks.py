"""Depth, masks and pixels to ignore, in each layout that has them, and the way back from a view to its photo."""

import json
import pickle

import numpy as np
import pytest
from layouts import OPENGL, PINHOLE, exif, millimetres, put, radial
from PIL import Image, ImageOps
from scipy.spatial.transform import Rotation
from world import EYES, LENS, POINT, SIZE, assert_shows_the_ball, ball, camera_to_world

import wholepart
from wholepart import DataWarning, InputError
from wholepart.data.scene_file import write_set

pytestmark = pytest.mark.filterwarnings("error::wholepart.DataWarning")
K = [[LENS[0], 0, LENS[2] - 0.5], [0, LENS[1], LENS[3] - 0.5], [0, 0, 1]]
PINCUSHION = {"k1": 0.4, "k2": 0.0, "p1": 0.02, "p2": -0.01}


def pincushion(x, y):
    return radial(x, y, **PINCUSHION)


def write_nerfstudio(folder, top=PINHOLE, suffix="png", encode=millimetres, stored=np.asarray, tags=None, **camera):
    """The mask hides the ball."""
    frames = []
    for view, eye in enumerate(EYES):
        image, depth, is_ball = map(stored, ball(eye, **camera))
        names = {"file_path": f"images/{view}.png", "mask_path": f"masks/{view}.png"}
        names["depth_file_path"] = f"depths/{view}.{suffix}"
        put(folder / names["file_path"], image, **({"exif": tags} if tags else {}))
        put(folder / names["mask_path"], ~is_ball * np.uint8(255))
        put(folder / names["depth_file_path"], encode(depth))
        frames.append(names | {"transform_matrix": (camera_to_world(eye) @ OPENGL).tolist()})
    (folder / "transforms.json").write_text(json.dumps(top | {"frames": frames}))
    return folder


def assert_ignores_the_ball(views):
    """Every pixel that has any of its colour, and few others."""
    brightness = views.image[..., 0]
    assert views.ignore[brightness > 0.35].all()
    assert views.ignore[(brightness < 0.24) & (views.depth > 0)].float().mean() < 0.03


@pytest.mark.parametrize(
    ("variant", "unit"),
    [
        ({}, 1),
        ({"suffix": "npy", "encode": lambda depth: 1000 * depth[..., None]}, 1),
        ({"suffix": "tiff", "encode": lambda depth: np.float32(np.where(depth, depth, np.nan))}, 1),
        ({"encode": lambda depth: np.where(depth, millimetres(depth), np.uint16(65535))}, 1),
        ({"top": PINHOLE | {"integer_depth_scale": 0.002}, "encode": lambda depth: millimetres(depth / 2)}, None),
        ({"encode": lambda depth: millimetres(depth).repeat(3, 0).repeat(3, 1)}, 1),
        ({"top": PINHOLE | PINCUSHION, "distort": pincushion}, 1),
        ({"stored": np.rot90, "tags": exif(6)}, 1),
        ({"stored": np.rot90, "tags": exif(6), "encode": lambda depth: millimetres(np.rot90(depth, -1))}, 1),
    ],
)
def test_nerfstudios_depth_and_mask_follow_their_photo(variant, unit, tmp_path):
    scenes = wholepart.read(write_nerfstudio(tmp_path, **variant))
    assert scenes.metres_per_unit == unit
    for sized in (scenes, scenes.resized(40, 40), scenes.resized(36, 60).shrunk(45)):
        assert_shows_the_ball(sized)
        assert_ignores_the_ball(sized[0])


def test_a_scene_file_keeps_depth_and_ignore_and_resizes_them_alike(tmp_path):
    write_set(tmp_path / "a.h5", scenes := wholepart.read(write_nerfstudio(tmp_path / "a")))
    stored = wholepart.read(tmp_path / "a.h5")
    np.testing.assert_equal(stored.arrays([0]), scenes.arrays([0]))
    np.testing.assert_equal(stored.resized(16, 16).arrays([0]), scenes.resized(16, 16).arrays([0]))


def test_reduced_copies_of_all_layers_are_found(tmp_path):
    write_nerfstudio(tmp_path, top={name: 2 * value for name, value in PINHOLE.items()})
    for name in ("images", "masks", "depths"):
        (tmp_path / name).rename(tmp_path / f"{name}_2")
    assert_shows_the_ball(scenes := wholepart.read(tmp_path))
    assert_ignores_the_ball(scenes[0])


@pytest.mark.parametrize(
    ("name", "encode"),
    [
        ("png", lambda keep: keep),
        ("png", np.uint8),
        ("png", lambda keep: np.uint8(255) * keep[..., None].repeat(3, 2)),
        ("png", lambda keep: np.uint8([0, 0, 0, 255]) * keep[..., None]),
        ("jpg", lambda keep: np.uint8(255) * keep),
    ],
)
def test_a_mask_however_it_is_saved(name, encode, tmp_path):
    path = write_nerfstudio(tmp_path) / "transforms.json"
    path.write_text(path.read_text().replace("masks/0.png", f"masks/0.{name}"))
    (tmp_path / "masks/0.png").unlink()
    put(tmp_path / f"masks/0.{name}", encode(~ball(EYES[0])[2]))
    np.testing.assert_array_equal(wholepart.read(tmp_path)[0].ignore[0], ball(EYES[0])[2])


@pytest.mark.parametrize("factor", [0.1, 1000])
def test_depth_in_another_unit_than_the_poses_is_brought_to_theirs(factor, tmp_path):
    write_nerfstudio(tmp_path, PINHOLE | {"depth_unit_scale_factor": 0.001 / factor})
    with pytest.warns(DataWarning, match=f"multiplied by {factor:.3g}, so they were".replace("+", r"\+")):
        scenes = wholepart.read(tmp_path)
    assert_shows_the_ball(scenes)
    assert scenes.metres_per_unit is None


def test_depth_that_fits_the_poses_in_no_unit_is_reported(tmp_path):
    with pytest.warns(DataWarning, match=r"multiplied by (2\.9|3\.0).*left as they are"):
        wholepart.read(write_nerfstudio(tmp_path, encode=lambda depth: millimetres(depth / 3)))


def test_depth_that_is_missing_is_unknown_and_depth_that_is_unfit_is_refused(tmp_path):
    (path := write_nerfstudio(tmp_path) / "depths/1.png").unlink()
    with pytest.warns(DataWarning, match="missing: depths/1.png"):
        assert wholepart.read(tmp_path)[0].depth.any(2).any(1).tolist() == [True, False, True]
    for array, message in ((np.ones((40, 40), "u2"), "register it"), (ball(EYES[1])[0], "shows depth in colours")):
        put(path, array)
        with pytest.raises(InputError, match=message):
            wholepart.read(tmp_path)[0]


def test_padding_is_ignored_and_has_no_depth(tmp_path):
    path = write_nerfstudio(tmp_path) / "transforms.json"
    content = json.loads(path.read_text())
    for frame in content["frames"]:
        (tmp_path / frame.pop("mask_path")).unlink()
    image, depth, _ = ball(EYES[1], (140, 132, 48, 50), (96, 96))
    put(tmp_path / "images/1.png", image)
    put(tmp_path / "depths/1.png", millimetres(depth))
    content["frames"][1].update(fl_x=140, fl_y=132, cx=48, cy=50, w=96, h=96)
    path.write_text(json.dumps(content))
    with pytest.warns(DataWarning, match="scaled and padded"):
        scenes = wholepart.read(tmp_path)
    assert_shows_the_ball(scenes)
    views = scenes[0]
    assert views.ignore.all(1).tolist() == [[False] * 64, [True] * 8 + [False] * 48 + [True] * 8, [False] * 64]
    assert not views.depth[views.ignore].any()
    assert (scenes.to_photo(0, 1, views.image[1, ..., 0] > 0.6) != (image[..., 0] > 150)).mean() < 0.01


def test_what_a_lens_did_not_see_is_ignored(tmp_path):
    path = write_nerfstudio(tmp_path, PINHOLE | PINCUSHION, distort=pincushion) / "transforms.json"
    path.write_text(path.read_text().replace("mask_path", "unused"))
    rows, columns = np.mgrid[:48, :64] + 0.5
    x, y = pincushion((columns - LENS[2]) / LENS[0], (rows - LENS[3]) / LENS[1])
    is_seen = (np.abs(LENS[0] * x + LENS[2] - 32) < 32) & (np.abs(LENS[1] * y + LENS[3] - 24) < 24)
    np.testing.assert_array_equal(wholepart.read(path)[0].ignore[0], ~is_seen)


@pytest.mark.parametrize("size", [(48, 64), (96, 128), (44, 50)])
def test_a_views_mask_goes_back_through_the_lens_and_the_turn(size, tmp_path):
    write_nerfstudio(tmp_path, PINHOLE | PINCUSHION, stored=np.rot90, tags=exif(6), distort=pincushion)
    scenes = pickle.loads(pickle.dumps(wholepart.read(tmp_path).resized(*size)))
    for view, eye in enumerate(EYES):
        lens = scenes.cameras([0]).intrinsics[0, view].tolist()
        found = scenes.to_photo(0, view, 7 * ball(eye, lens, size[::-1])[2])
        assert (found != 7 * np.rot90(ball(eye, distort=pincushion)[2])).sum() < 16


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_exif_orientation_is_applied_as_pillow_does_and_undone(orientation, suffix, tmp_path):
    stored = np.arange(72, dtype=np.uint8).reshape(6, 12)
    put(tmp_path / "reference.png", stored, exif=exif(orientation))
    put(tmp_path / f"a.{suffix}", stored, exif=exif(orientation))
    upright = np.asarray(ImageOps.exif_transpose(Image.open(tmp_path / "reference.png")))
    scenes = wholepart.read(tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(scenes.arrays([0])["image"][0, 0, ..., 0], upright)
    np.testing.assert_array_equal(scenes.to_photo(0, 0, upright), stored)
    middle = scenes.resized(6, 6)
    back = middle.to_photo(0, 0, middle.arrays([0])["image"][0, 0, ..., 0])
    np.testing.assert_array_equal(back, np.pad(stored[:, 3:9], [(0, 0), (3, 3)]))


def write_bop(folder, centres=(POINT,), with_poses=True, sensor=""):
    """Each arrangement has the ball and an object out of sight, listed in another order in every other frame."""
    cameras, truth = {}, {}
    for frame, (centre, eye) in enumerate((centre, eye) for centre in centres for eye in EYES):
        image, depth, is_ball = ball(eye, centre=centre)
        put(folder / f"rgb{sensor}/{frame:06}.png", image)
        put(folder / f"depth{sensor}/{frame:06}.png", millimetres(2 * depth))
        to_camera = np.linalg.inv(camera_to_world(eye))
        cameras[frame] = {"cam_K": np.ravel(K).tolist(), "depth_scale": 0.5}
        if with_poses:
            cameras[frame]["cam_R_w2c"] = to_camera[:3, :3].ravel().tolist()
            cameras[frame]["cam_t_w2c"] = (1000 * to_camera[:3, 3]).tolist()
        things = [(centre, is_ball), (centre - [0, 0, 9], is_ball & False)][:: -1 if frame % 3 == 1 else 1]
        truth[frame] = [{"obj_id": 4, "cam_t_m2c": (1000 * to_camera[:3] @ [*at, 1]).tolist()} for at, _ in things]
        for number, (_, mask) in enumerate(things):
            for name in ("mask", "mask_visib"):
                put(folder / f"{name}{sensor}/{frame:06}_{number:06}.png", mask * np.uint8(255))
    (folder / f"scene_camera{sensor}.json").write_text(json.dumps(cameras))
    (folder / f"scene_gt{sensor}.json").write_text(json.dumps(truth))
    return folder


@pytest.mark.parametrize("sensor", ["", "_realsense"])
def test_bop_gives_depth_in_millimetres_and_one_label_to_each_object(sensor, tmp_path):
    scenes = wholepart.read(write_bop(tmp_path / "000048", sensor=sensor))
    found, is_ball = scenes.arrays([0]), [ball(eye)[2] for eye in EYES]
    assert (scenes.metres_per_unit, scenes.scene_name(0), found["count"].tolist()) == (0.001, "000048", [2])
    assert set(scenes.source_paths()) == {path for path in tmp_path.rglob("*") if path.is_file()}
    assert_shows_the_ball(scenes, unit=0.001)
    np.testing.assert_array_equal(found["intrinsics"][0, 0], LENS)
    np.testing.assert_array_equal(found["label"][0], is_ball)
    np.testing.assert_array_equal(found["amodal"][0, :, 0] == 255, is_ball)
    np.testing.assert_allclose(found["position"][0, 0], 1000 * POINT, atol=0.01)


def test_a_bop_folder_is_several_scenes_if_its_objects_are_rearranged(tmp_path):
    write_bop(tmp_path / "train_pbr/000000", [POINT, POINT * [-1, 1, 1]])
    write_bop(tmp_path / "test_primesense/000001")
    put(tmp_path / "models/obj_000004.png", ball(EYES[0])[0])
    (tmp_path / "models/models_info.json").write_text("{}")
    for split in ("train", "train_pbr"):
        scenes = wholepart.read(f"{tmp_path}:{split}")
        assert (scenes.num_views, [scenes.scene_name(i) for i in range(2)]) == (3, ["000000-000000", "000000-000003"])
    assert wholepart.read(tmp_path).scene_name(0) == "000001"


def test_bop_frames_without_poses_are_scenes_in_the_cameras_frame(tmp_path):
    scenes = wholepart.read(write_bop(tmp_path, with_poses=False))
    assert (len(scenes), scenes.num_views) == (3, 1)
    assert_shows_the_ball(scenes, unit=0.001, scene=2, to_world=camera_to_world(EYES[2]))


def test_bop_masks_without_annotations(tmp_path):
    (write_bop(tmp_path) / "scene_gt.json").unlink()
    np.testing.assert_array_equal(wholepart.read(tmp_path).arrays([0])["label"][0, 0], ball(EYES[0])[2])


def test_kubric_gives_depth_along_the_axis_and_names_the_layers_that_it_leaves(tmp_path):
    rows, columns = np.mgrid[:48, :64] + 0.5
    ray_length = np.sqrt(1 + ((rows - 24) ** 2 + (columns - 32) ** 2) / 70**2)
    for frame, eye in enumerate(EYES):
        image, depth, is_ball = ball(eye, (70, 70, 32, 24))
        put(tmp_path / f"rgba_{frame:05}.png", np.pad(image, [(0, 0), (0, 0), (0, 1)], constant_values=255))
        put(tmp_path / f"depth_{frame:05}.tiff", np.float32(np.where(depth, depth, 1e10) * ray_length))
        put(tmp_path / f"normal_{frame:05}.png", image)
        segmentation = Image.fromarray(np.uint8(is_ball))
        segmentation.putpalette([0, 0, 0, 200, 30, 90])
        segmentation.save(tmp_path / f"segmentation_{frame:05}.png")
    turns = Rotation.from_matrix([(camera_to_world(eye) @ OPENGL)[:3, :3] for eye in EYES])
    camera = {"focal_length": 35, "sensor_width": 32, "positions": EYES.tolist()}
    camera["quaternions"] = turns.as_quat(scalar_first=True).tolist()
    instances = [{"positions": [POINT.tolist()] * 3}]
    (tmp_path / "metadata.json").write_text(json.dumps({"camera": camera, "instances": instances}))
    with pytest.warns(DataWarning, match="3 files look like .*normal_00000"):
        scenes = wholepart.read(tmp_path)
    assert_shows_the_ball(scenes)
    np.testing.assert_array_equal(scenes.arrays([0])["label"][0, 2], is_ball)
    np.testing.assert_allclose(scenes[0].depth[2], depth, rtol=1e-5)


@pytest.fixture
def pair(tmp_path):
    image, depth, _ = ball(EYES[0])
    put(tmp_path / "cup.png", image)
    put(tmp_path / "cup-depth.png", millimetres(2 * depth))
    return tmp_path / "cup.png", tmp_path / "cup-depth.png"


@pytest.mark.parametrize("intrinsics", [LENS, K, np.ravel(K), "~/lens.json"])
@pytest.mark.parametrize("convention", ["opengl", "opencv"])
def test_an_rgbd_pair_is_a_scene_in_its_cameras_frame(intrinsics, convention, pair, tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    (tmp_path / "lens.json").write_text(json.dumps({"camera_matrix": K, "image_size": SIZE}))
    scenes = wholepart.read_rgbd("~/cup.png", "~/cup-depth.png", intrinsics, 0.0005, convention=convention)
    assert (scenes.view_names(0), scenes.metres_per_unit, scenes.source_paths()[-2:]) == (["cup"], 1, list(pair))
    np.testing.assert_array_equal(scenes[0].cameras.intrinsics[0], LENS)
    assert_shows_the_ball(scenes, to_world=camera_to_world(EYES[0]) @ (OPENGL if convention == "opengl" else np.eye(4)))


@pytest.mark.parametrize(
    ("stated", "given", "metres"),
    [
        ({"depth_scale": 0.0001}, None, 0.4),
        ({"depth_scale": 0.1, "metres_per_unit": 0.001}, None, 0.4),
        ({"depth_scale": 0.0001}, 0.0002, 0.8),
        ({"depth_scale": 1.0}, None, 4.0),  # as in BOP
        ({"depth_scale": 1000}, None, 4.0),  # as in Open3D
    ],
)
def test_an_rgbd_pair_takes_its_calibration_files_depth_scale(stated, given, metres, pair, tmp_path):
    put(pair[1], np.full(ball(EYES[0])[1].shape, 4000, "uint16"))
    (tmp_path / "lens.json").write_text(json.dumps({"K": K} | stated))
    np.testing.assert_allclose(wholepart.read_rgbd(*pair, tmp_path / "lens.json", given)[0].depth, metres, rtol=1e-5)


def test_an_rgbd_pair_that_cannot_be_right_is_named(pair, tmp_path):
    (tmp_path / "lens.json").write_text(json.dumps({"fx": 613, "fy": 613, "x_offset": 323, "y_offset": 248}))
    with pytest.warns(DataWarning, match="m away if one stored unit is 0.001 m"):
        wholepart.read_rgbd(*pair, LENS)
    for given, message in (
        ((*pair, LENS, 1000), "0.001 for millimetres"),
        ((*pair, tmp_path / "lens.json"), "in the order fx, fy, cx, cy"),
        ((*pair, LENS[:3]), r"shape \(3,\)"),
        ((*pair, np.transpose(K)), "transpose"),
        ((*pair[::-1], LENS), "shows depth in colours"),
        ((pair[0], "none.png", LENS), "not found"),
    ):
        with pytest.raises(InputError, match=message):
            wholepart.read_rgbd(*given)
