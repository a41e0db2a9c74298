lib_sources += files(
  'encode.c',
  'extents.c',
  'layout.c',
  'publish.c',
  'reuse.c',
  'save.c',
  'writer.c',
)
