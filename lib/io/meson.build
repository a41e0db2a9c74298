lib_sources += files(
  'call.c',
  'local.c',
  'output.c',
  'pipeline.c',
  'plain.c',
  'replace.c',
  'size.c',
  'wait.c',
  'walk.c',
  'workdir.c',
)
