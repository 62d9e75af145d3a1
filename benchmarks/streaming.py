"""Trains on 1,500 and on 15,000 scene folders: memory should stay flat, and training keep 80% of its speed.

python benchmarks/streaming.py
"""

import json
import tempfile
from pathlib import Path

from PIL import Image
from timing import command, finish, show

import wholepart

DISTINCT = 100
STEPS = 300


def write_scenes(folder: Path, count: int) -> None:
    """Scenes after the first few are links to their files, which a reader cannot tell."""
    arrays = wholepart.read("clevr-mv:train").arrays(range(DISTINCT))
    for scene in range(count):
        (home := folder / str(scene)).mkdir(parents=True)
        if scene >= DISTINCT:
            for file in (folder / str(scene % DISTINCT)).iterdir():
                (home / file.name).hardlink_to(file)
            continue
        frames = [
            {"file_path": f"{i}.png", "transform_matrix": pose.tolist()} for i, pose in enumerate(arrays["pose"][scene])
        ]
        for frame, image in zip(frames, arrays["image"][scene], strict=True):
            Image.fromarray(image).save(home / frame["file_path"])
        (home / "transforms.json").write_text(json.dumps({"fl_x": 70, "frames": frames}))


if __name__ == "__main__":
    paces, peaks = [], []
    for count in (1_500, 15_000):
        with tempfile.TemporaryDirectory() as folder:
            write_scenes(Path(folder, "data"), count)
            peak = command(f"train welis3d data --out run --steps {STEPS} --quiet", folder)
            rows = [json.loads(line) for line in Path(folder, "run/metrics.jsonl").read_text().splitlines()]
            first, *_, last = (row for row in rows if row["stage"] == "scenes")
            pace = (last["step"] - first["step"]) / (last["seconds"] - first["seconds"])
            print(f"{count:>6} scenes: began after {rows[0]['seconds']:.0f} s, {pace:.1f} steps/s, {peak:.2f} GB")
            paces.append(pace)
            peaks.append(peak)
    show("ten times the scenes: time of a step", paces[0] / paces[1], "times", 1 / 0.8)
    show("ten times the scenes: peak memory", peaks[1] / peaks[0], "times", 1.1)
    finish()
