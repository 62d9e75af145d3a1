"""Our variant of GMIOO, which learns in minutes. It is another method than the paper's, and shares no network with it.

`model.py` wires it. `search.py` proposes objects, `networks.py` encodes and decodes them, and `sharpening.py` finishes
their shapes. `losses.py` has the loss on images, and `copy_paste.py` the self-training that does most of the teaching.
"""
