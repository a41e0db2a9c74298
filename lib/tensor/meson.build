lib_sources += files(
  'arena.c',
  'dict.c',
  'dtype.c',
  'import.c',
  'names.c',
  'transfer.c',
  'twins.c',
)
