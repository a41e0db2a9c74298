lib_sources += files(
  'checkpoint.c',
  'environment.c',
  'format.c',
  'reader.c',
  'run.c',
  'verify.c',
)
