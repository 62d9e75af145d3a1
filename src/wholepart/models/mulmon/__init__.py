"""MulMON, the baseline of WeLIS."""
