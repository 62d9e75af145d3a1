"""Rigid bodies for simulators, in metres and kilograms: MuJoCo's scene, a URDF for each object, and their meshes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from xml.etree.ElementTree import Comment, Element, ElementTree, SubElement, indent

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from scipy.spatial.transform import Rotation

from wholepart.exporters.mesh_files import obj_file
from wholepart.exporters.solids import Solid
from wholepart.geometry.hulls import Hull

MUJOCO_SCENE = "scene.xml"
GRAVITY = 9.81
DENSITY = 500.0  # kg/m³. Photos do not show mass; this is between a box of cereal and a full can.
LEAST_INERTIA = 1e-13  # kg m², that of a grain of sand. MuJoCo refuses a scene in which a speck has none.
SLIDING_FRICTION = 0.6
SPINNING_FRICTION = 0.003  # in metres: about the width of a patch of contact
ROLLING_FRICTION = 0.0005  # in metres: about how far a soft body sinks in
TIME_STEP = 0.002
CONTACT_TIME = 0.005  # seconds. With MuJoCo's default, light things sink a millimetre into each other.
GUESSED_SCALE = " The scale of this capture is unknown, so all lengths and masses here are guesses. "


@dataclass(frozen=True)
class LevelFrame:
    """From the level frame of `solids` to the user's world in metres."""

    rotation: Float[ndarray, "3 3"]
    origin: Float[ndarray, " 3"]
    metres: float
    """In one unit of the level frame."""
    is_scale_known: bool

    def place(self, point: Float[ndarray, " 3"]) -> Float[ndarray, " 3"]:
        return self.origin + self.metres * self.rotation @ point


@dataclass(frozen=True)
class Body:
    """A solid of uniform density. Its own frame is that of its oriented box."""

    solid: Solid
    pieces: Sequence[Hull]
    frame: LevelFrame

    @property
    def mesh_file(self) -> str:
        return f"{self.solid.name}.obj"

    @property
    def urdf_file(self) -> str:
        return f"{self.solid.name}.urdf"

    @property
    def piece_files(self) -> list[str]:
        return [f"pieces/{self.solid.name}-{number}.obj" for number in range(1, len(self.pieces) + 1)]

    @property
    def mass(self) -> float:
        return DENSITY * self.solid.matter.volume * self.frame.metres**3

    @property
    def centre_of_mass(self) -> Float[ndarray, " 3"]:
        return self.in_own_frame(self.solid.matter.center_mass[None])[0]

    @cached_property
    def inertia(self) -> Float[ndarray, "3 3"]:
        """About the centre of mass, along its own axes."""
        axes = self.solid.box.axes
        inertia = DENSITY * self.frame.metres**5 * axes.T @ self.solid.matter.moment_inertia @ axes
        return inertia + LEAST_INERTIA * np.eye(3)

    @property
    def rgba(self) -> str:
        return _numbers([*self.solid.colour.mean(0).round(3), 1])

    def in_own_frame(self, points: Float[ndarray, "P 3"]) -> Float[ndarray, "P 3"]:
        return self.frame.metres * (np.asarray(points) - self.solid.box.centre) @ self.solid.box.axes


def write_simulation(folder: Path, name: str, bodies: Sequence[Body], frame: LevelFrame) -> None:
    for body in bodies:
        mesh = body.solid.mesh
        (folder / body.mesh_file).write_bytes(obj_file(body.in_own_frame(mesh.vertices), mesh.faces, body.solid.colour))
        (folder / "pieces").mkdir(exist_ok=True)
        for file, piece in zip(body.piece_files, body.pieces, strict=True):
            (folder / file).write_bytes(obj_file(body.in_own_frame(piece.vertices), piece.faces))
        _write_xml(folder / body.urdf_file, _urdf(body), frame)
    _write_xml(folder / MUJOCO_SCENE, _mujoco_scene(name, bodies, frame), frame)


def _mujoco_scene(name: str, bodies: Sequence[Body], frame: LevelFrame) -> Element:
    up = frame.rotation[:, 2]
    # XML has no way to write control characters.
    root = Element("mujoco", model="".join(letter if letter.isprintable() else "_" for letter in name))
    option = SubElement(root, "option", gravity=_numbers(-GRAVITY * up), timestep=str(TIME_STEP), cone="elliptic")
    SubElement(option, "flag", multiccd="enable")  # With one contact between two pieces, a stack would rock.
    SubElement(root, "statistic", center=_numbers(frame.origin), extent=_numbers([2 * frame.metres]))

    defaults = SubElement(root, "default")
    friction = _numbers([SLIDING_FRICTION, SPINNING_FRICTION, ROLLING_FRICTION])
    contact = SubElement(defaults, "default", {"class": "wholepart-contact"})
    SubElement(contact, "geom", condim="6", friction=friction, solref=_numbers([CONTACT_TIME, 1]))
    assets = SubElement(root, "asset")
    world = SubElement(root, "worldbody")
    SubElement(
        world, "light", directional="true", pos=_numbers(frame.origin + 4 * frame.metres * up), dir=_numbers(-up)
    )
    table = {"name": "support", "class": "wholepart-contact", "type": "plane", "rgba": "0.8 0.8 0.8 1"}
    size = _numbers([2 * frame.metres, 2 * frame.metres, frame.metres])
    SubElement(world, "geom", table, size=size, pos=_numbers(frame.origin), quat=_quaternion(frame.rotation))

    for body in bodies:
        own = body.solid.name
        box = body.solid.box
        pose = {"pos": _numbers(frame.place(box.centre)), "quat": _quaternion(frame.rotation @ box.axes)}
        element = SubElement(world, "body", {"name": own} | pose)
        SubElement(element, "freejoint", name=own)
        inertia = _numbers(body.inertia[(0, 1, 2, 0, 0, 1), (0, 1, 2, 1, 2, 2)])
        mass = _numbers([body.mass])
        SubElement(element, "inertial", pos=_numbers(body.centre_of_mass), mass=mass, fullinertia=inertia)
        SubElement(assets, "mesh", name=own, file=body.mesh_file)
        SubElement(element, "geom", name=own, type="mesh", mesh=own, rgba=body.rgba, contype="0", conaffinity="0")
        for file in body.piece_files:
            piece = Path(file).stem
            SubElement(assets, "mesh", name=piece, file=file)
            # MuJoCo's viewers hide group 3.
            SubElement(
                element, "geom", {"name": piece, "class": "wholepart-contact"}, type="mesh", mesh=piece, group="3"
            )
    return root


def _urdf(body: Body) -> Element:
    root = Element("robot", name=body.solid.name)
    SubElement(SubElement(root, "mujoco"), "compiler", strippath="false", fusestatic="false")
    link = SubElement(root, "link", name=body.solid.name)
    contact = SubElement(link, "contact")  # URDF itself has no friction. PyBullet reads it here.
    for kind, value in (("lateral", SLIDING_FRICTION), ("spinning", SPINNING_FRICTION), ("rolling", ROLLING_FRICTION)):
        SubElement(contact, f"{kind}_friction", value=str(value))

    inertial = SubElement(link, "inertial")
    SubElement(inertial, "origin", xyz=_numbers(body.centre_of_mass), rpy="0 0 0")
    SubElement(inertial, "mass", value=_numbers([body.mass]))
    moments = {f"i{'xyz'[i]}{'xyz'[j]}": _numbers([body.inertia[i, j]]) for i in range(3) for j in range(i, 3)}
    SubElement(inertial, "inertia", moments)

    visual = SubElement(link, "visual")
    SubElement(SubElement(visual, "geometry"), "mesh", filename=body.mesh_file)
    SubElement(SubElement(visual, "material", name=body.solid.name), "color", rgba=body.rgba)
    for file in body.piece_files:
        SubElement(SubElement(SubElement(link, "collision"), "geometry"), "mesh", filename=file)
    return root


def _write_xml(path: Path, root: Element, frame: LevelFrame) -> None:
    if not frame.is_scale_known:
        root.insert(0, Comment(GUESSED_SCALE))
    indent(root)
    ElementTree(root).write(path, "utf-8", xml_declaration=True)


def _numbers(values: Iterable[float]) -> str:
    return " ".join(f"{value:.13g}" for value in values)


def _quaternion(rotation: Float[ndarray, "3 3"]) -> str:
    return _numbers(Rotation.from_matrix(rotation).as_quat(scalar_first=True))
