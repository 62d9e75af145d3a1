"""``wholepart demo``."""

from pathlib import Path

from wholepart.cli.common import Force, parse
from wholepart.files import ResultFile

CAPTURE_WEIGHTS, CAPTURES, PHOTOS, UNSEEN = "tabletop3d-toys", "household", [0, 2, 4, 6, 8], 5
WEIGHTS, DATA, OBSERVED, SCENES = "welis3d-clevr-mv", "clevr-mv:test", [0, 3, 6], 4
FLAT_WEIGHTS, FLAT_DATA, FLAT_SCENES = "gmioo-rgb3-shapes", "rgb3-shapes:test", 3


def demo(out: Path = Path("demo"), force: Force = False) -> None:
    """Run the bundled models on held-out scenes, and draw what they find and sample.

    Args:
        out: The folder for demo.png.
    """
    picture = ResultFile(out / "demo.png", "demo", force=force)

    from wholepart import evaluate, load, read
    from wholepart.sheets import captioned, save_sheets
    from wholepart.visualise.pictures import capture_sheet, layer_sheet, prediction_sheet, sample_sheet

    captures = read(CAPTURES)[:]
    from_photos = load(CAPTURE_WEIGHTS).adjust(use_depth=False)
    model, scenes = load(WEIGHTS), read(DATA).subset(range(SCENES))
    save_sheets(
        picture,
        captioned("tabletop3d: one capture, no training", capture_sheet(from_photos, captures, PHOTOS, UNSEEN)),
        captioned("welis3d: learned without labels", prediction_sheet(model, scenes[:], OBSERVED)),
        sample_sheet(model.sample(SCENES, seed=0)),
        captioned("gmioo: single images", layer_sheet(load(FLAT_WEIGHTS), read(FLAT_DATA)[:FLAT_SCENES])),
    )
    print(f"{CAPTURE_WEIGHTS} took {len(captures)} captures apart, from {len(PHOTOS)} photos each")
    report = evaluate(model, scenes, observe=OBSERVED)
    print(
        f"{WEIGHTS} saw 3 views of {SCENES} new scenes, and predicted the other 7: "
        f"RMSE {report['rmse']:.3f}, mIoU {report['miou']:.2f}"
    )
    print(f"{FLAT_WEIGHTS} took {FLAT_SCENES} single images apart into complete objects")
    print(f"wrote {picture.path}")


def main(words: list[str]) -> None:
    parse(demo, "demo", words)
