lib_sources += files(
  'checkpoint.c',
  'contents.c',
  'foreign.c',
  'foreign_files.c',
  'foreign_training.c',
  'identify.c',
  'stamp.c',
  'trainer_weights.c',
)
