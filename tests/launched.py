"""One of the processes that ``torchrun`` starts. It runs the command, and notes what it saw, learned and wrote."""

import json
import os
import sys
from pathlib import Path

import torch

from wholepart.cli import main
from wholepart.training import loop, monitor
from wholepart.training.feed import Feed

facts, run, batch = {"scenes": [], "wrote": []}, loop.Loop.run, Feed.stack


def noted_run(self):
    facts["scenes"].clear()
    try:
        return run(self)
    finally:
        weights = torch.cat([tensor.double().flatten() for tensor in self.model.state_dict().values()])
        facts.update(step=self.state.position.step, weights=[weights.sum().item(), weights.square().sum().item()])


def noted_batch(self, rows, *rest):
    facts["scenes"].append(rows)
    return batch(self, rows, *rest)


def audit(event, arguments):
    if event == "open" and "run" in Path(str(arguments[0])).parts[-2:] and arguments[2] & (os.O_WRONLY | os.O_RDWR):
        facts["wrote"].append(str(arguments[0]))


if __name__ == "__main__":
    loop.Loop.run, Feed.stack, monitor.RunMonitor.draw_curves = noted_run, noted_batch, lambda self: None
    sys.addaudithook(audit)
    for number, words in enumerate(json.loads(sys.argv[1])):
        facts["wrote"].clear()
        assert main(words) == 0
        Path(f"facts-{number}-{os.environ['RANK']}.json").write_text(json.dumps(facts))
