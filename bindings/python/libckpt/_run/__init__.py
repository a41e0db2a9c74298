"""Runs and sweeps: saving, resuming, ranking and pruning folders of checkpoints."""
