"""``wholepart demo``."""

from pathlib import Path

from wholepart.cli.common import Force, parse
from wholepart.files import ResultFile

CAPTURE_WEIGHTS = "tabletop3d-toys"
CAPTURES = "household"
PHOTOS = [0, 2, 4, 6, 8]
UNSEEN = 5

WEIGHTS = "welis3d-clevr-mv"
DATA = "clevr-mv:test"
OBSERVED = [0, 3, 6]
SCENES = 4

FLAT_WEIGHTS = "gmioo-rgb3-shapes"
FLAT_DATA = "rgb3-shapes:test"
FLAT_SCENES = 3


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
    model = load(WEIGHTS)
    scenes = read(DATA).subset(range(SCENES))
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
