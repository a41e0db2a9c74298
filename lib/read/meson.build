lib_sources += files(
  'by_file.c',
  'by_tensor.c',
  'catalog.c',
  'fill.c',
  'load.c',
  'locate.c',
  'overlaps.c',
  'reader.c',
  'route.c',
  'slice.c',
  'stored.c',
  'stream.c',
)
