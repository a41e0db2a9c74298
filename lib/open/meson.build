lib_sources += files(
  'checkpoint.c',
  'environment.c',
  'reader.c',
  'run.c',
  'verify.c',
)
