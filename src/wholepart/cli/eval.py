"""``wholepart eval``."""

from wholepart.cli.common import (
    AsJson,
    Data,
    First,
    Iterations,
    NoDepth,
    Observe,
    PerScene,
    Region,
    Run,
    Size,
    Slots,
    Support,
    load_model,
    number_list,
    parse,
    print_report,
    read_data,
)


def evaluate(
    run: Run,
    data: Data,
    /,
    observe: Observe = None,
    first: First = None,
    size: Size = None,
    slots: Slots = None,
    iterations: Iterations = None,
    no_depth: NoDepth = False,
    support: Support = None,
    region: Region = None,
    json: AsJson = False,
    per_scene: PerScene = False,
) -> None:
    """Score a model on the views that it did not observe, or on all if it observed all."""
    from wholepart.evaluation import report

    model = load_model(run, slots=slots, iterations=iterations, no_depth=no_depth, support=support, region=region)
    scores = report.evaluate(model, read_data(data, size, first), observe=number_list(observe))
    print_report(scores, as_json=json, per_scene=per_scene)


def main(words: list[str]) -> None:
    parse(evaluate, "eval", words)
