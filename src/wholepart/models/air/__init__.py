"""AIR: Attend, Infer, Repeat (Eslami et al., 2016), a baseline."""
