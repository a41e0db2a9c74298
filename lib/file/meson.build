lib_sources += files(
  'io.c',
  'output.c',
  'pipeline.c',
  'plain.c',
  'replace.c',
  'size.c',
  'tree.c',
  'workdir.c',
)
