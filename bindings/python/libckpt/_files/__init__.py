"""Opening, reading and writing tensor files, checkpoints and other sources of weights."""
