"""Times each reader on 150 and 1,500 scenes of 3 views, from opening to the last pixel: python benchmarks/readers.py"""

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
from timing import compare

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


if __name__ == "__main__":
    writers: dict[str, Callable[[Path, int], Path]] = {"scene file": partial(hdf5, "image")}
    writers |= {"gmioo": partial(hdf5, "test/image")}
    writers |= {writer.__name__: writer for writer in (pictures, transforms, colmap, uorf, obsurf, mulmon, tfrecords)}
    for name, writer in writers.items():
        with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
            sets = {150: writer(Path(small), 150), 1500: writer(Path(large), 1500)}
            compare(f"{name}, scenes", {count: partial(read_all, path) for count, path in sets.items()}, 1)
