lib_sources += files(
  'index.c',
  'json.c',
  'record.c',
)
