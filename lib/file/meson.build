lib_sources += files(
  'io.c',
  'output.c',
  'pipeline.c',
  'plain.c',
  'size.c',
)
