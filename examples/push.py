"""From a capture to a simulated push: python examples/push.py [FOLDER]. It needs the sim extra, for MuJoCo."""

import json
import sys
from pathlib import Path

import mujoco
import numpy as np

import wholepart

FINGER_RADIUS = 0.01  # metres
PUSH = 0.05  # metres
SPEED = 0.1  # metres a second


def main(out: Path) -> None:
    capture = wholepart.read("household").subset([1])
    scene = wholepart.load("tabletop3d-toys").infer(capture[0].select([0, 3, 6]))
    wholepart.export(scene, out, photos=capture, force=True)

    # A finger pushes the largest object towards the middle of the table, on its broad side.
    index = json.loads((out / "scene.json").read_text())  # This capture's world is in metres, as MuJoCo's is.
    up = np.array(index["support"]["normal"])
    table = np.array(index["support"]["point"])
    target = max((thing for thing in index["objects"] if thing["rests_on"] == [0]), key=lambda thing: thing["volume"])
    centre, axes, size = (np.array(target["oriented_box"][key]) for key in ("centre", "rotation", "size"))
    direction = axes[:, 1] * np.sign(axes[:, 1] @ (table - centre))
    low_centre = centre - up * (up @ (centre - table) - 1.5 * FINGER_RADIUS)  # A high push would tip it over.
    start = low_centre - direction * (size[1] / 2 + FINGER_RADIUS)

    spec = mujoco.MjSpec.from_file(str(out / "scene.xml"))
    spec.worldbody.add_body(name="finger", mocap=True, pos=start).add_geom(size=[FINGER_RADIUS, 0, 0])
    model = spec.compile()
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    before = data.xpos.copy()
    while data.time < PUSH / SPEED + 0.5:
        data.mocap_pos[0] = start + direction * min(PUSH, SPEED * data.time)
        mujoco.mj_step(model, data)

    for thing in index["objects"]:
        body = data.body(f"object-{thing['label']}")
        moved = 1000 * np.linalg.norm(body.xpos - before[body.id])
        print(f"{body.name} moved {moved:.0f} mm" + " (pushed)" * (thing is target))


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "pushed"))
