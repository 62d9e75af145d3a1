"""What our variants of WeLIS and MulMON share. They learn in minutes because they need not learn what a position is.

`decoder.py` joins a low-rank background (`background.py`), a self-calibrated camera (`camera.py`, `landmarks.py`) and
objects that are patches (`patches.py`). `training.py` has the stages that fit the first two, and the penalties.
"""
