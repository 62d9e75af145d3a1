"""The program that renders a simulated set's scenes: every `step`-th from `first`, as records on standard output.

It runs apart from its caller, since MuJoCo's graphics library is chosen once for a process, and may abort it.
"""

import json
import sys

import mujoco
import numpy as np

from wholepart.data.generators.jaco import Jaco
from wholepart.data.generators.recipe import SPLITS, Recipe
from wholepart.data.generators.tabletop import Tabletop


def main(recipe: Recipe, first: int, step: int) -> None:
    graphics = mujoco.GLContext(1, 1)
    graphics.make_current()
    world = Jaco(recipe) if recipe.name == "jaco" else Tabletop(recipe)
    for scene in range(first, recipe.scenes, step):
        record = np.zeros((), recipe.record)
        rng = np.random.default_rng([recipe.seed, [*SPLITS].index(recipe.split), scene])
        world.studio.shoot(world.arrange(rng), record)
        sys.stdout.buffer.write(record.tobytes())
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(Recipe(**json.loads(sys.argv[1])), int(sys.argv[2]), int(sys.argv[3]))
