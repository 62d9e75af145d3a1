"""``wholepart eval``."""

from wholepart.cli.common import AsJson, Data, Observe, PerScene, Run, parse, print_report, view_list


def evaluate(
    run: Run, data: Data, /, observe: Observe = None, json: AsJson = False, per_scene: PerScene = False
) -> None:
    """Score a model on the views that it did not observe, or on all if it observed all."""
    from wholepart.evaluation import report
    from wholepart.training.weights import best_device, load

    scores = report.evaluate(load(run, best_device()), data, observe=view_list(observe))
    print_report(scores, as_json=json, per_scene=per_scene)


def main(words: list[str]) -> None:
    parse(evaluate, "eval", words)
