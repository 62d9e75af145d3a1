"""``wholepart eval``."""

from wholepart.cli.common import (
    AsJson,
    Data,
    Iterations,
    Observe,
    PerScene,
    Run,
    Slots,
    load_model,
    number_list,
    parse,
    print_report,
)


def evaluate(
    run: Run,
    data: Data,
    /,
    observe: Observe = None,
    slots: Slots = None,
    iterations: Iterations = None,
    json: AsJson = False,
    per_scene: PerScene = False,
) -> None:
    """Score a model on the views that it did not observe, or on all if it observed all."""
    from wholepart.evaluation import report

    scores = report.evaluate(load_model(run, slots=slots, iterations=iterations), data, observe=number_list(observe))
    print_report(scores, as_json=json, per_scene=per_scene)


def main(words: list[str]) -> None:
    parse(evaluate, "eval", words)
