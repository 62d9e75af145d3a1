"""Times each reader on 150 and 1,500 scenes of 3 views, from opening to the last pixel; then the slow kinds of file.

Run it as: python benchmarks/readers.py
"""

import json
import struct
import tempfile
from collections.abc import Callable
from functools import partial
from io import BytesIO
from pathlib import Path

import h5py
import numpy as np
from PIL import Image
from timing import compare, finish, seconds, show

import wholepart
from wholepart.data.readers.tfrecord import checksum

SCENE = {name: array[0] for name, array in wholepart.read("clevr-mv").arrays([0], views=range(3)).items()}
IMAGES, POSES = SCENE["image"], SCENE["pose"]


def encoded(kind: str) -> bytes:
    Image.fromarray(IMAGES[0]).save(file := BytesIO(), kind)
    return file.getvalue()


PNG, JPEG = encoded("PNG"), encoded("JPEG")


def write(path: Path, content: bytes | str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def pictures(folder: Path, count: int, lists: dict[str, str] | None = None) -> Path:
    for scene in range(count):
        for name, content in ({f"images/{view}.png": PNG for view in range(3)} | (lists or {})).items():
            write(folder / str(scene) / name, content)
    return folder


def transforms(folder: Path, count: int) -> Path:
    frames = [{"file_path": f"images/{i}.png", "transform_matrix": pose.tolist()} for i, pose in enumerate(POSES)]
    return pictures(folder, count, {"transforms.json": json.dumps({"fl_x": 70, "frames": frames})})


def colmap(folder: Path, count: int) -> Path:
    photos = "".join(f"{i + 1} 1 0 0 0 {i} 0 5 1 {i}.png\n\n" for i in range(3))
    return pictures(folder, count, {"cameras.txt": "1 PINHOLE 64 64 70 70 32 32\n", "images.txt": photos})


def bop(folder: Path, count: int) -> Path:
    camera = {"cam_K": [70, 0, 31.5, 0, 70, 31.5, 0, 0, 1], "cam_R_w2c": np.eye(3).ravel().tolist()}
    cameras = json.dumps({view: camera | {"cam_t_w2c": [view, 0, 500]} for view in range(3)})
    for scene, view in np.ndindex(count, 3):
        write(folder / f"{scene:06}/rgb/{view:06}.png", PNG)
        write(folder / f"{scene:06}/scene_camera.json", cameras)
    return folder


def rig(folder: Path, count: int) -> Path:
    lens = [[70, 0, 31.5], [0, 70, 31.5], [0, 0, 1]]
    cameras = {f"cam{view}": {"K": lens, "R": [0, 0, 0], "T": [view, 0, 5]} for view in range(3)}
    write(folder / "calibration.json", json.dumps(cameras))
    for scene, view in np.ndindex(count, 3):
        write(folder / f"cam{view}/{scene}.png", PNG)
    return folder


def uorf(folder: Path, count: int) -> Path:
    for scene, view in np.ndindex(count, 3):
        write(folder / f"{(stem := f'{3 * scene + view:05}_sc{scene:04}_az{view:02}')}.png", PNG)
        np.savetxt(folder / f"{stem}_RT.txt", POSES[view])
    return folder


def obsurf(folder: Path, count: int) -> Path:
    for scene, view in np.ndindex(count, 3):
        write(folder / f"images/img_{scene}_{view}.png", PNG)
    np.savez(folder / "metadata.npz", camera_pos=[POSES[:, :3, 3]] * count)
    return folder


def mulmon(folder: Path, count: int) -> Path:
    np.savez(file := BytesIO(), images=IMAGES)
    for scene in range(count):
        write(folder / f"data/{scene}.npy", file.getvalue())
    scenes = [{"data_path": f"data/{i}.npy", "camera": {"location": POSES[:, :3, 3].tolist()}} for i in range(count)]
    write(folder / "clevr_mv_test.json", json.dumps({"scenes": scenes}))
    return folder


def hdf5(name: str, folder: Path, count: int) -> Path:
    with h5py.File(folder / "set.h5", "w") as file:
        file[name] = np.broadcast_to(IMAGES, (count, *IMAGES.shape))
    return folder / "set.h5"


def tfrecords(folder: Path, count: int) -> Path:
    def field(number: int, content: bytes) -> bytes:
        length = len(content)  # in three bytes, of seven bits each
        return bytes([8 * number + 2, length & 127 | 128, length >> 7 & 127 | 128, length >> 14]) + content

    features = {b"frames": field(1, 3 * field(1, JPEG)), b"cameras": field(2, field(1, np.ones(15, "<f4").tobytes()))}
    example = field(1, b"".join(field(1, field(1, name) + field(2, value)) for name, value in features.items()))
    framed = b"".join(part + struct.pack("<I", checksum(part)) for part in (struct.pack("<Q", len(example)), example))
    write(folder / "set.tfrecord", count * framed)
    return folder


def read_all(path: Path) -> None:
    scenes = wholepart.read(path)
    for rows in scenes.batches():
        scenes.views(rows)


def large_photos(folder: Path) -> None:
    """With noise, so that the JPEG is as large as a camera's."""
    smooth = np.asarray(Image.fromarray(IMAGES[0]).resize((6000, 4000)))
    noise = np.random.default_rng(0).integers(12, size=smooth.shape, dtype=np.uint8)
    Image.fromarray(smooth.clip(0, 240) + noise).save(folder / "photo.jpg", quality=92)
    frames = [{"file_path": "photo.jpg", "transform_matrix": POSES[0].tolist()}] * 10
    for lens, k1 in (("pinhole", 0), ("distorted", 0.05)):
        write(folder / "transforms.json", json.dumps({"fl_x": 5000, "k1": k1, "frames": frames}))
        scenes = wholepart.read(folder).shrunk(512)
        show(f"a JPEG of 24 megapixels at 512 pixels, {lens}", seconds(partial(scenes.views, [0])) / len(frames), "s")


def compressed_hdf5(folder: Path) -> None:
    """As GMIOO's authors write theirs, with h5py's own chunks. Training reads it in random order."""
    images = wholepart.read("rgb3-shapes").arrays(range(1000), ["image"])["image"][:, 0]
    with h5py.File(folder / "set.h5", "w") as file:
        file.create_dataset("test/image", data=np.tile(images, (50, 1, 1, 1)), compression="gzip")
    scenes = wholepart.read(folder / "set.h5")
    batches = np.random.default_rng(0).permutation(len(scenes)).reshape(-1, 100).tolist()
    show("50,000 compressed scenes in random order", seconds(lambda: [len(scenes.views(b)) for b in batches]), "s")


if __name__ == "__main__":
    writers: dict[str, Callable[[Path, int], Path]] = {"scene file": partial(hdf5, "image")}
    writers |= {"gmioo": partial(hdf5, "test/image")}
    writers |= {writer.__name__: writer for writer in (pictures, transforms, colmap, bop, rig)}
    writers |= {writer.__name__: writer for writer in (uorf, obsurf, mulmon, tfrecords)}
    for name, writer in writers.items():
        with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
            sets = {150: writer(Path(small), 150), 1500: writer(Path(large), 1500)}
            compare(f"{name}, scenes", {count: partial(read_all, path) for count, path in sets.items()}, 1)
    for slow_kind in (large_photos, compressed_hdf5):
        with tempfile.TemporaryDirectory() as scratch:
            slow_kind(Path(scratch))
    finish()
