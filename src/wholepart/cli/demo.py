"""``wholepart demo``."""

from pathlib import Path

from wholepart.cli.common import Force, parse
from wholepart.files import check_target

WEIGHTS, DATA, OBSERVED, SCENES = "welis3d-clevr-mv", "clevr-mv:test", [0, 3, 6], 4


def demo(out: Path = Path("demo"), force: Force = False) -> None:
    """Run the bundled model on held-out scenes, and draw what it finds and invents.

    Args:
        out: The folder for demo.png.
    """
    picture = out / "demo.png"
    check_target(picture, force=force)

    from wholepart import evaluate, load, read
    from wholepart.evaluation.pictures import prediction_sheet, sample_sheet, save_sheets

    model, scenes = load(WEIGHTS), read(DATA).subset(range(SCENES))
    save_sheets(picture, prediction_sheet(model, scenes[:], OBSERVED), sample_sheet(model.sample(SCENES, seed=0)))
    report = evaluate(model, scenes, observe=OBSERVED)
    print(
        f"{WEIGHTS} saw 3 views of {SCENES} new scenes, and predicted the other 7: "
        f"RMSE {report['rmse']:.3f}, mIoU {report['miou']:.2f}"
    )
    print(f"wrote {picture}")


def main(words: list[str]) -> None:
    parse(demo, "demo", words)
