"""An export's files, each opened by another library, and its physics in MuJoCo."""

import json
import sys
from dataclasses import replace
from functools import reduce
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
import trimesh
from conftest import DEVICE, RELEASED_WELIS3D
from made_scenes import cup, in_another_world, splat_scene, surfels_of
from PIL import Image
from scipy.spatial.transform import Rotation

import wholepart
from wholepart import Cameras, InputError, MisfitError
from wholepart.exporters.contents import summary
from wholepart.exporters.masks import labels_of
from wholepart.exporters.scale import metres_in
from wholepart.folders import files_in
from wholepart.geometry.hulls import Hull
from wholepart.geometry.similarity import similarity
from wholepart.scene import Fit
from wholepart.scene3d.splats import Splats

METRES = 0.05  # in a unit of the world. A unit of the scenes of splats is then 0.25 m.
TURN = Rotation.from_euler("z", 30, degrees=True).as_matrix()


def box(size, centre, rotation=None):
    mesh = trimesh.creation.box(size)
    mesh.vertices = mesh.vertices @ (np.eye(3) if rotation is None else rotation).T + centre
    return mesh


def exported(scene, folder, **options):
    wholepart.export(scene, folder, **options)
    return json.loads((folder / "scene.json").read_text())


def glb_mesh(path):
    """Without its node's transform."""
    (mesh,) = trimesh.load(path).geometry.values()
    return trimesh.Trimesh(mesh.vertices, mesh.faces)


def simulated(path, seconds=1.0):
    """MuJoCo's model, its state at the end, and how far each body has moved."""
    mujoco = pytest.importorskip("mujoco")
    model = mujoco.MjModel.from_xml_path(str(path))
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    before = data.xpos.copy()
    mujoco.mj_step(model, data, round(seconds / model.opt.timestep))
    return model, data, np.linalg.norm(data.xpos - before, axis=1)[1:]


@pytest.fixture(scope="module")
def views(clevr):
    return clevr[0].select([0, 3, 6])


@pytest.fixture(scope="module")
def splats(views):
    return splat_scene(views.cameras, similarity(torch.eye(3).double(), 5.0, torch.tensor([0.5, 0, 0]).double()))


@pytest.fixture(scope="module")
def one(splats):
    """The box, which is 2 by 1 by 1 in the world."""
    return splats.remove(1).remove(2)


@pytest.fixture(scope="module")
def scene_of(splats):
    def make(*meshes):
        gaussians = reduce(Splats.joined, (surfels_of(mesh, k) for k, mesh in enumerate(meshes)))
        count = len(meshes)
        return replace(splats, presence=torch.ones(count), latent=torch.zeros(count, 0), gaussians=gaussians)

    return make


@pytest.fixture(scope="module", params=["blobs", "splats"])
def elsewhere(request, splats, views, tmp_path_factory):
    """A scene of each kind in a tilted world of other units, the change to that world, its folder and its index."""
    is_splats = request.param == "splats"
    scene = splats.to(DEVICE) if is_splats else wholepart.load(RELEASED_WELIS3D, DEVICE).infer(views)
    scene, change = in_another_world(scene.remove(0))
    folder = tmp_path_factory.mktemp("export")
    return scene, change.cpu().numpy(), folder, exported(scene, folder, metres_per_unit=METRES / 100)


def test_exported_files_open_in_other_libraries_at_the_right_place(elsewhere):
    plyfile = pytest.importorskip("plyfile")
    scene, change, folder, index = elsewhere
    assert (index["count"], index["up"]) == (scene.count, pytest.approx((change[:3, 2] / 100).tolist(), abs=1e-3))
    assert sorted(index["files"]) == files_in(folder)
    for thing in index["objects"]:
        corners = np.array([thing["box"]["min"], thing["box"]["max"]])
        np.testing.assert_allclose(thing["position"], scene.position[thing["label"] - 1].cpu(), atol=1e-3)
        np.testing.assert_allclose(corners, scene.box[thing["label"] - 1].cpu(), atol=40)  # Soles are lowered.
        mesh = glb_mesh(folder / thing["mesh"])
        assert mesh.is_watertight
        assert mesh.volume == pytest.approx(thing["volume"], rel=1e-3)
        assert 0.15 < mesh.volume / np.prod(corners[1] - corners[0]) < 1
        np.testing.assert_allclose(mesh.bounds, corners, atol=1e-3)
        splats = plyfile.PlyData.read(folder / thing["splat"])["vertex"]
        np.testing.assert_allclose([splats[axis].mean() for axis in "xyz"], thing["position"], atol=30)
        np.testing.assert_allclose(sum(splats[f"rot_{i}"] ** 2 for i in range(4)), 1, atol=1e-5)
        assert len(splats.properties) == 62


def test_meshes_stand_on_the_support_and_each_obj_is_its_mesh_in_its_own_frame(elsewhere):
    _, change, folder, index = elsewhere
    point, normal = (np.array(index["support"][key]) for key in ("point", "normal"))
    assert (point - change[:3, 3]) @ normal == pytest.approx(0, abs=1)
    for thing in index["objects"]:
        vertices = glb_mesh(folder / thing["mesh"]).vertices
        assert ((vertices - point) @ normal).min() == pytest.approx(0, abs=1e-3)
        assert thing["rests_on"] == [0]
        centre, rotation, size = (np.array(thing["oriented_box"][key]) for key in ("centre", "rotation", "size"))
        assert np.linalg.det(rotation) == pytest.approx(1)
        own = trimesh.load(folder / thing["obj"], process=False)
        assert own.is_watertight
        assert own.visual.kind == "vertex"
        np.testing.assert_allclose(own.bounds, METRES / 100 * np.array([-size, size]) / 2, atol=1e-7)
        np.testing.assert_allclose(own.vertices * 100 / METRES @ rotation.T + centre, vertices, atol=1e-3)


def test_a_glb_is_upright_in_metres_and_not_metal(elsewhere):
    pygltflib = pytest.importorskip("pygltflib")
    _, _, folder, index = elsewhere
    thing = index["objects"][0]
    file = pygltflib.GLTF2().load(folder / thing["mesh"])
    (primitive,) = file.meshes[0].primitives
    assert file.materials[primitive.material].pbrMetallicRoughness.metallicFactor == 0
    np.testing.assert_allclose(Rotation.from_quat(file.nodes[0].rotation).apply(index["up"]), [0, 1, 0], atol=1e-6)
    height = trimesh.load(folder / thing["mesh"], force="mesh").extents[1]
    assert height == pytest.approx(METRES / 100 * thing["oriented_box"]["size"][2], rel=1e-4)


def test_a_glb_keeps_dark_colours(one, tmp_path):
    pygltflib = pytest.importorskip("pygltflib")
    dark = torch.tensor([3, 10, 50]) / 255
    wholepart.export(replace(one, gaussians=replace(one.gaussians, colour=0 * one.gaussians.colour + dark)), tmp_path)
    file = pygltflib.GLTF2().load(tmp_path / "object-1.glb")
    accessor = file.accessors[file.meshes[0].primitives[0].attributes.COLOR_0]
    assert (accessor.componentType, accessor.type) == (pygltflib.FLOAT, pygltflib.VEC3)
    linear = np.frombuffer(file.binary_blob(), "<f4", 3, file.bufferViews[accessor.bufferView].byteOffset)
    np.testing.assert_allclose(linear, [0.000911, 0.003035, 0.031896], atol=1e-6)  # from tables of sRGB


def test_a_plys_harmonics_give_the_colour_that_the_scene_shows_from_each_side(one, tmp_path):
    plyfile = pytest.importorskip("plyfile")
    tinted = replace(one.gaussians, view_colour=0.1 * torch.randn_like(one.gaussians.view_colour))
    scene, _ = in_another_world(replace(one, gaussians=tinted))
    wholepart.export(scene, tmp_path)
    ply = plyfile.PlyData.read(tmp_path / "object-1.ply")["vertex"]
    eyes = 3 * torch.randn_like(tinted.mean)
    away = np.stack([ply[axis] for axis in "xyz"], 1) - trimesh.transform_points(eyes, scene.to_world.numpy())
    x, y, z = (away / np.linalg.norm(away, axis=1, keepdims=True)).T
    for channel, expected in enumerate(tinted.colour_towards(eyes, torch.arange(len(eyes)))):
        first, second, third, *higher = (ply[f"f_rest_{15 * channel + i}"] for i in range(15))
        found = 0.5 + 0.2820948 * ply[f"f_dc_{channel}"] + 0.4886025 * (-y * first + z * second - x * third)
        np.testing.assert_allclose(found, expected, atol=1e-4)
        assert not np.any(higher)


def test_the_saved_scene_opens_and_the_masks_are_its_labels(elsewhere):
    scene, _, folder, index = elsewhere
    masks = np.stack([Image.open(folder / name) for name in index["masks"]])
    assert index["masks"][2] == "masks/view-0002.png"
    assert set(np.unique(masks)) == {0, *(thing["label"] for thing in index["objects"])}
    assert (masks == scene.render().label.cpu().numpy()).mean() > 0.9999
    assert wholepart.load_scene(folder / "scene.safetensors").gaussians.mean.equal(scene.gaussians.mean.cpu())


def test_drawing_only_the_window_round_the_objects_hardly_changes_the_labels(elsewhere):
    scene = elsewhere[0]
    camera = scene.cameras.select([1]).resized(400, 400).to("cpu")
    camera.intrinsics = camera.intrinsics * torch.tensor([0.6, 0.6, 0.5, 1.2])
    whole = scene.render(camera, layers=False).label[0].cpu().numpy()
    assert (labels_of(scene, camera) != whole).sum() < 0.005 * (whole > 0).sum()


def test_objects_stay_where_they_are_under_gravity(elsewhere):
    _, _, folder, index = elsewhere
    model, data, moved = simulated(folder / "scene.xml")
    assert moved.max() < 0.001
    np.testing.assert_allclose(model.opt.gravity, -9.81 * np.array(index["up"]), atol=1e-9)
    assert (model.nv, model.dof_damping.any(), model.dof_frictionloss.any()) == (6 * index["count"], False, False)
    for thing in index["objects"]:
        centre = METRES / 100 * np.array(thing["oriented_box"]["centre"])
        np.testing.assert_allclose(data.body(f"object-{thing['label']}").xpos, centre, atol=0.001)


def test_a_turned_box_has_its_size_mass_and_inertia_in_the_scene_and_in_its_urdf(scene_of, tmp_path):
    mujoco = pytest.importorskip("mujoco")
    (thing,) = exported(scene_of(box([0.48, 0.24, 0.16], [0, 0, 0.08], TURN)), tmp_path, metres_per_unit=METRES)[
        "objects"
    ]
    sides = np.array([0.12, 0.06, 0.04])
    np.testing.assert_allclose(METRES * np.array(thing["oriented_box"]["size"]), sides, atol=0.003)
    np.testing.assert_allclose(np.abs(TURN.T @ thing["oriented_box"]["rotation"]), np.eye(3), atol=0.02)
    mass = 500 * sides.prod()
    for file in ("scene.xml", thing["urdf"]):
        body = mujoco.MjModel.from_xml_path(str(tmp_path / file)).body("object-1")
        assert body.mass[0] == pytest.approx(thing["mass"]) == pytest.approx(mass, rel=0.06)
        np.testing.assert_allclose(np.sort(body.inertia), mass * (sides @ sides - sides**2) / 12, rtol=0.1)
        assert body.geomnum[0] > 0


def test_a_box_slides_as_far_as_its_friction_allows(one, tmp_path):
    mujoco = pytest.importorskip("mujoco")
    wholepart.export(one, tmp_path, metres_per_unit=METRES)
    model, data, _ = simulated(tmp_path / "scene.xml", 0.1)
    start, data.qvel[0] = data.qpos[0], 1.0
    mujoco.mj_step(model, data, 300)
    assert data.qpos[0] - start == pytest.approx(1 / (2 * 0.6 * 9.81), rel=0.15)


def test_what_rests_on_what_and_a_stack_stands(scene_of, tmp_path):
    scene = scene_of(
        box([0.2, 0.3, 0.2], [-0.2, 0, 0.1]),
        box([0.2, 0.3, 0.2], [0.2, 0, 0.1]),
        box([0.6, 0.2, 0.1], [0, 0, 0.245]),  # a bridge, which sinks a little into both piers
        box([0.2, 0.2, 0.3], [0.4, 0, 0.16]),  # It touches a pier's side, and hovers a little.
        box([0.1, 0.1, 0.1], [0, 0.5, 0.25]),  # 50 mm up in the air
    )
    index = exported(scene, tmp_path, metres_per_unit=METRES)
    assert [thing["rests_on"] for thing in index["objects"]] == [[0], [0], [1, 2], [0], []]
    np.testing.assert_allclose(simulated(tmp_path / "scene.xml")[2], [0, 0, 0, 0, 0.05], atol=0.002)


def test_a_thin_card_stays_thin_and_bears_what_lies_on_it(scene_of, tmp_path):
    scene = scene_of(box([0.4, 0.3, 0.024], [0, 0, 0.012]), box([0.1, 0.1, 0.1], [0, 0, 0.074]))
    card, block = exported(scene, tmp_path, metres_per_unit=METRES)["objects"]
    assert METRES * card["oriented_box"]["size"][2] == pytest.approx(0.006, abs=0.0015)
    assert (card["rests_on"], block["rests_on"]) == ([0], [1])


def test_a_cup_holds_a_ball_that_is_dropped_into_it(scene_of, tmp_path):
    pytest.importorskip("coacd")
    ball = trimesh.creation.icosphere(2, 0.06).apply_translation([0, 0, 0.4])
    index = exported(scene_of(cup(0.03), ball), tmp_path, metres_per_unit=METRES)
    assert len(index["objects"][0]["pieces"]) > 4
    _, data, moved = simulated(tmp_path / "scene.xml")
    assert moved[0] < 0.005
    assert np.linalg.norm(data.xpos[2, :2] - data.xpos[1, :2]) < 0.03
    assert 0.018 < data.xpos[2, 2] < 0.04  # The ball's radius is 0.015, the cup's base 0.0075 and its rim 0.075.


def test_without_coacd_a_cup_is_one_hull_which_does_not_throw_out_its_ball(scene_of, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "coacd", None)
    ball = trimesh.creation.icosphere(2, 0.08).apply_translation([0, 0, 0.11])
    with pytest.warns(UserWarning, match=r"wholepart\[export\]"):
        index = exported(scene_of(cup(0.03), ball), tmp_path, metres_per_unit=METRES)
    assert [(len(thing["pieces"]), thing["rests_on"]) for thing in index["objects"]] == [(1, [0]), (1, [1])]
    assert simulated(tmp_path / "scene.xml")[2].max() < 0.005


def test_sheets_specks_and_an_empty_table_still_make_a_scene_that_loads(splats, scene_of, tmp_path):
    sheet = scene_of(box([0.3, 0.2, 1e-4], [0, 0, 0]))
    one_sided = replace(sheet, gaussians=sheet.gaussians.pick(sheet.gaussians.axes[:, 2, 2] > 0))
    speck = splats.remove(1).remove(2).scale(0, 1e-3)
    for number, scene in enumerate([one_sided, speck, speck.remove(0)]):
        index = exported(scene, tmp_path / str(number), metres_per_unit=METRES)
        assert all(thing["volume"] > 0 for thing in index["objects"])
        assert simulated(tmp_path / str(number) / "scene.xml", 0.1)[0].nbody == 1 + scene.count


@pytest.mark.parametrize("seed", range(5))
def test_a_hull_is_cut_and_boxed_exactly(seed):
    rotation = Rotation.random(random_state=seed).as_matrix()
    hull = Hull.of(np.asarray(box([3, 2, 1], [5, 0, 0], rotation).vertices))
    assert trimesh.Trimesh(hull.vertices, hull.faces).volume == pytest.approx(6)
    assert sorted(np.ptp(hull.vertices @ hull.box_axes(), axis=0)) == pytest.approx([1, 2, 3])
    assert hull.below(rotation[:, 0], 5 * rotation[0, 0] + 0.5).volume == pytest.approx(4)
    normal, depth = hull.overlap(Hull.of(hull.vertices + 0.75 * rotation[:, 2]))
    np.testing.assert_allclose([*normal, depth], [*rotation[:, 2], 0.25], atol=1e-9)


def test_a_scene_far_from_the_origin_keeps_its_shape(one, tmp_path):
    far = torch.tensor([5e6, 4e7, 300], dtype=torch.float64)
    to_world, pose = one.to_world.clone(), one.cameras.pose.double()
    to_world[:3, 3] += far
    pose[:, :3, 3] += far
    scene = replace(one, to_world=to_world, cameras=Cameras(pose, one.cameras.intrinsics, size=one.cameras.size))
    index = exported(scene, tmp_path, metres_per_unit=METRES)
    bounds = glb_mesh(tmp_path / "object-1.glb").bounds + index["offset"]
    np.testing.assert_allclose(bounds - far.numpy(), [[1.5, -0.5, 0], [3.5, 0.5, 1]], atol=0.05)
    assert (np.asarray(Image.open(tmp_path / index["masks"][0])) == one.render().label[0].numpy()).mean() > 0.999
    assert simulated(tmp_path / "scene.xml")[2].max() < 0.001


@pytest.mark.parametrize(
    ("length", "metres"), [("tallest=5cm", 0.05), ("Object-1 = 300 mm", 0.15), ("a,B.jpg=2", None)]
)
def test_one_known_length_sets_the_scale(one, views, tmp_path, length, metres):
    index = exported(one, tmp_path, photos=views, names=["a", "b", "c"], known_length=length)
    metres = metres or 2 / float(torch.dist(*views.cameras.pose[:2, :3, 3]))
    assert index["scale"] == {"known": True, "metres_per_unit": pytest.approx(metres, rel=0.04)}
    assert "unknown" not in (tmp_path / "scene.xml").read_text()


def test_a_reopened_scene_keeps_its_scale_through_edits(one, tmp_path):
    first = exported(one, tmp_path / "first", known_length="tallest=5cm")
    edited = wholepart.load_scene(tmp_path / "first/scene.safetensors").turn(0, 90)
    second = exported(edited, tmp_path / "second")
    assert second["scale"] == first["scale"]
    assert second["objects"][0]["mass"] == pytest.approx(first["objects"][0]["mass"], rel=0.1)
    assert "check the units" not in summary(second)
    assert "check the units" in summary(exported(edited, tmp_path / "third", metres_per_unit=1000))


@pytest.mark.parametrize("name", ["clevr-mv", "clevr-aug"])
def test_a_box_of_faint_gaussians_is_as_large_as_their_mesh(name, tmp_path):
    """No Gaussian of such an object need be opaque on its own."""
    scene = wholepart.load(f"welis3d-{name}", DEVICE).infer(wholepart.read(name)[3].select([0, 3, 6]))
    for thing in exported(scene, tmp_path)["objects"]:
        size = scene.box[thing["label"] - 1].diff(dim=0)[0].cpu()
        np.testing.assert_allclose(size, np.subtract(thing["box"]["max"], thing["box"]["min"]), rtol=0.3)


def test_an_unknown_scale_is_said_and_guessed_as_a_power_of_ten(one, tmp_path):
    assert exported(in_another_world(one)[0], tmp_path)["scale"] == {"known": False, "metres_per_unit": 0.001}
    assert all(
        "scale of this capture is unknown" in (tmp_path / name).read_text() for name in ("scene.xml", "object-1.urdf")
    )


def test_lengths_are_read_as_people_write_them():
    assert [metres_in(text) for text in ("MM", " 2.5 cm", "0.3", "1e-3m", "2in")] == [0.001, 0.025, 0.3, 0.001, 0.0508]
    for text in ("", "0", "-1", "2,5cm", "nan", "furlong"):
        with pytest.raises(InputError, match="as a length"):
            metres_in(text)


@pytest.mark.unchecked_shapes
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"known_length": "0.2"}, "tallest=21cm"),
        ({"known_length": "object-7=0.2"}, "this scene has object-1"),
        ({"known_length": "a,b=0.2"}, "no view with a camera is called so"),
        ({"known_length": "tallest=1", "metres_per_unit": 1}, "give one of them"),
        ({"metres_per_unit": 0}, "must be positive"),
        ({"names": ["a"]}, "there are 3 views"),
        ({"photos": "photos/"}, "what read\\(\\) returns"),
    ],
)
def test_bad_options_write_nothing(one, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        wholepart.export(one, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_names_stay_text_and_stay_in_the_folder(one, views, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    name = '<a b="c">&amp; é\x01'
    wholepart.export(one, f"~/{name}", photos=views, names=["../../x", "Same", "same"])
    assert ElementTree.parse(tmp_path / name / "scene.xml").getroot().get("model") == name[:-1] + "_"
    assert files_in(tmp_path / name / "masks") == ["Same.png", "_._.._x.png", "same-2.png"]
    assert simulated(tmp_path / name / "scene.xml", 0.01)[0].nbody == 2


def test_a_scene_that_does_not_fit_gets_no_objects_unless_that_is_allowed(one, tmp_path):
    scene = replace(one, fit=Fit(torch.tensor(0.75), torch.tensor(0.5)))
    with pytest.raises(MisfitError, match="allow_misfit"):
        wholepart.export(scene, tmp_path)
    index = json.loads((tmp_path / "scene.json").read_text())
    assert files_in(tmp_path) == ["overview.png", "scene.json"]
    assert (index["objects"], index["fit"]) == (
        [],
        {"error": 0.75, "limit": 0.5, "ok": False, "cause": scene.fit.cause},
    )
    assert "does not explain its views" in index["refused"]
    assert exported(scene, tmp_path, allow_misfit=True, force=True)["count"] == 1


def test_force_replaces_the_files_of_an_export_of_0_1_0_and_no_others(one, tmp_path):
    folder = tmp_path / "out"
    folder.mkdir()
    objects = [{"splat": "object-4.ply", "mesh": "object-4.glb"}, {"splat": "../object-1.ply", "mesh": "notes.txt"}]
    (folder / "scene.json").write_text(json.dumps({"count": 2, "up": [0, 0, 1], "objects": objects}))
    for name in ("object-4.ply", "object-4.glb", "object-9.glb", "notes.txt", "../object-1.ply"):
        (folder / name).touch()
    with pytest.raises(InputError, match="--force"):
        wholepart.export(one, folder)
    index = exported(one, folder, force=True)
    assert set(files_in(folder)) - set(index["files"]) == {"object-9.glb", "notes.txt"}
    assert (tmp_path / "object-1.ply").exists()
