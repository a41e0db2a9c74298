lib_sources += files(
  'arena.c',
  'block.c',
  'cast.c',
  'cast_vector.c',
  'columns.c',
  'dict.c',
  'dtype.c',
  'import.c',
  'names.c',
  'nodes.c',
  'transfer.c',
  'twins.c',
)
