"""Writes the known world in the layouts that readers take."""

import json
import struct

import numpy as np
from PIL import ExifTags, Image
from scipy.spatial.transform import Rotation
from world import EYES, LENS, SIZE, camera_to_world, photo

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


def fisheye(x, y, k1=3):
    angle = np.arctan(np.hypot(x, y))
    return np.array([x, y]) / np.hypot(x, y) * angle * (1 + k1 * angle**2)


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


def exif(orientation):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    return tags


def put(path, array, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npy":
        np.save(path, array)
    else:
        Image.fromarray(array).save(path, **options)


def millimetres(depth):
    return (1000 * depth).round().astype(np.uint16)
