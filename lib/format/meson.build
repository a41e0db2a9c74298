lib_sources += files(
  'header_checksums.c',
  'header_extras.c',
  'header_layout.c',
  'header_measure.c',
  'header_parse.c',
  'header_write.c',
  'index.c',
  'json.c',
  'manifest.c',
  'record.c',
  'scanner.c',
)
