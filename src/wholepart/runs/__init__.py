"""Run folders: their record, weights and checkpoints."""
