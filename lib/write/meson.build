lib_sources += files(
  'encode.c',
  'layout.c',
  'publish.c',
  'save.c',
  'writer.c',
)
