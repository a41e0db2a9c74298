lib_sources += files(
  'checkpoint.c',
  'environment.c',
  'export_best.c',
  'format.c',
  'reader.c',
  'run.c',
  'verify.c',
)
