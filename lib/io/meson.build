lib_sources += files(
  'call.c',
  'duplicate.c',
  'local.c',
  'output.c',
  'pipeline.c',
  'plain.c',
  'replace.c',
  'vacate.c',
  'wait.c',
  'walk.c',
  'watch.c',
  'workdir.c',
)
