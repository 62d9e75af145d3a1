"""``wholepart score``."""

from typing import Annotated

import tyro

from wholepart.cli.common import AsJson, PerScene, number_list, parse, print_report


def score(
    prediction: Annotated[str, tyro.conf.arg(metavar="PREDICTION.h5")],
    truth: Annotated[str, tyro.conf.arg(metavar="TRUTH")],
    /,
    views: Annotated[str | None, tyro.conf.arg(metavar="1,2")] = None,
    json: AsJson = False,
    per_scene: PerScene = False,
) -> None:
    """Score a prediction file against the truth.

    Args:
        prediction: A scene file, from 'infer' or from any other program. Labels alone will do, also as .npy.
        truth: The same, any other DATA, or a named set such as clevr-mv:test.
        views: The views to score. By default those that eval would, or all if the observed ones are not recorded.
    """
    from wholepart.evaluation import scoring

    print_report(scoring.score(prediction, truth, views=number_list(views)), as_json=json, per_scene=per_scene)


def main(words: list[str]) -> None:
    parse(score, "score", words)
