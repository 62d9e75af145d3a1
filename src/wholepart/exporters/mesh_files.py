"""Triangle meshes as binary glTF 2.0 and as Wavefront OBJ."""

import json
import struct
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from numpy import ndarray
from scipy.spatial.transform import Rotation
from trimesh import Trimesh

FLOAT, UNSIGNED_INT = 5126, 5125  # glTF's component types
ARRAY_BUFFER, ELEMENT_ARRAY_BUFFER = 34962, 34963
ROUGHNESS = 0.9  # The colours have the photographed highlights in them already.


def glb_file(name: str, mesh: Trimesh, colour: Float[ndarray, "P 3"], up: Float[ndarray, " 3"], scale: float) -> bytes:
    """The vertices stay as they are. Their node turns `up` to glTF's +Y, and scales them. `colour` is in sRGB."""
    linear = np.where(colour < 0.04045, colour / 12.92, ((colour + 0.055) / 1.055) ** 2.4)
    has_normal = np.linalg.norm(mesh.vertex_normals, axis=1, keepdims=True) > 0.5
    attributes = {
        "POSITION": mesh.vertices.astype("<f4"),
        "NORMAL": np.where(has_normal, mesh.vertex_normals, up).astype("<f4"),
        "COLOR_0": linear.astype("<f4"),
    }
    arrays = [*attributes.values(), mesh.faces.astype("<u4").ravel()]

    views: list[dict[str, int]] = []
    accessors: list[dict[str, Any]] = []
    length = 0
    for array in arrays:
        is_indices = array.ndim == 1
        accessors.append(
            {
                "bufferView": len(views),
                "componentType": UNSIGNED_INT if is_indices else FLOAT,
                "type": "SCALAR" if is_indices else "VEC3",
                "count": len(array),
            }
        )
        target = ELEMENT_ARRAY_BUFFER if is_indices else ARRAY_BUFFER
        views.append({"buffer": 0, "byteOffset": length, "byteLength": array.nbytes, "target": target})
        length += array.nbytes
    accessors[0] |= {"min": arrays[0].min(0).tolist(), "max": arrays[0].max(0).tolist()}

    to_y_up = Rotation.align_vectors([0, 1, 0], up)[0]
    primitive = {"attributes": {key: i for i, key in enumerate(attributes)}, "indices": len(attributes), "material": 0}
    document = {
        "asset": {"version": "2.0", "generator": "wholepart"},
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"name": name, "mesh": 0, "rotation": to_y_up.as_quat().tolist(), "scale": [scale] * 3}],
        "meshes": [{"name": name, "primitives": [primitive]}],
        "materials": [{"pbrMetallicRoughness": {"metallicFactor": 0, "roughnessFactor": ROUGHNESS}}],
        "accessors": accessors,
        "bufferViews": views,
        "buffers": [{"byteLength": length}],
    }
    text = json.dumps(document).encode()
    chunks = _chunk(b"JSON", text + b" " * (-len(text) % 4)) + _chunk(b"BIN\0", b"".join(map(ndarray.tobytes, arrays)))
    return struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks


def obj_file(
    vertices: Float[ndarray, "P 3"], faces: Int[ndarray, "F 3"], colour: Float[ndarray, "P 3"] | None = None
) -> bytes:
    """A vertex's colour, in sRGB, follows its position, as MeshLab and Blender read it."""
    vertex_line = "v %.8g %.8g %.8g" + (" %.3f %.3f %.3f\n" if colour is not None else "\n")
    rows = vertices if colour is None else np.hstack([vertices, colour])
    vertex_lines = (vertex_line * len(rows)) % tuple(rows.ravel().tolist())
    face_lines = ("f %d %d %d\n" * len(faces)) % tuple((faces + 1).ravel().tolist())
    return (vertex_lines + face_lines).encode()


def _chunk(kind: bytes, content: bytes) -> bytes:
    return struct.pack("<I4s", len(content), kind) + content
