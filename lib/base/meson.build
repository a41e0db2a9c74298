lib_sources += files(
  'alloc.c',
  'crc32.c',
  'crc32_vector.c',
  'error.c',
  'log.c',
  'path.c',
  'size.c',
  'sized.c',
  'text.c',
  'uncached.c',
  'version.c',
)
