lib_sources += files(
  'encode.c',
  'layout.c',
  'publish.c',
  'reuse.c',
  'save.c',
  'writer.c',
)
