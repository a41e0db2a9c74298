lib_sources += files(
  'arena.c',
  'cast.c',
  'cast_vector.c',
  'dict.c',
  'dtype.c',
  'import.c',
  'names.c',
  'transfer.c',
  'twins.c',
)
