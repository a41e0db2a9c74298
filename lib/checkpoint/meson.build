lib_sources += files(
  'checkpoint.c',
  'contents.c',
  'foreign.c',
  'identify.c',
  'stamp.c',
)
