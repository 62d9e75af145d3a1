"""Times whole commands, start-up included, on small and large inputs: python benchmarks/commands.py"""

import tempfile
from functools import partial

from timing import command, compare, finish, seconds, show

RUN = "welis3d-clevr-mv"
TABLETOP = "data make tabletop --scenes 40 --force"
ALONE = {
    "--help": 0.5,
    "demo": 15,
    f"eval {RUN} clevr-mv --observe 0,3,6": 10,
    "eval welis-clevr-mv clevr-mv --observe 0,3,6": 10,
    f"infer {RUN} clevr-mv --observe 0,3,6 --out found.h5": None,
    "score found.h5 clevr-mv": None,
    "data make jaco --scenes 100 --out jaco.h5": 20,
    "data make tabletop --scenes 100 --out table.h5": 20,
}
# A command, its two values for {}, and the sizes that those stand for.
GROWING = [
    (f"{TABLETOP} --size {{0}} --out {{0}}.h5", {64**2: 64, 256**2: 256}),
    (f"{TABLETOP} --objects {{}} --out made.h5", {6: 6, 24: 24}),
    ("data make rgb3-shapes:train --scenes {0} --out {0}.h5", {1500: 1500, 15_000: 15_000}),
    ("data convert {}.h5 --out converted.h5 --force", {1500: 1500, 15_000: 15_000}),
    ("train welis3d {}.h5 --out run --steps 60 --force --quiet", {64**2: 64, 256**2: 256}),
    ("infer run {}.h5 --posterior-samples 0 --out inferred.h5 --force", {64**2: 64, 256**2: 256}),
    (f"sample {RUN} --count {{}} --out sampled.h5 --force", {20: 20, 200: 200}),
    (f"export {RUN} clevr-mv --scenes {{}} --out out --force", {1: 0, 10: ",".join("0123456789")}),
]

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for words, target in ALONE.items():
            show(words, seconds(partial(command, words, folder)), "s", target)
        for words, values in GROWING:
            jobs = {size: partial(command, words.format(value), folder) for size, value in values.items()}
            compare(words.format("N").partition(" --out")[0], jobs, 1)
    finish()
