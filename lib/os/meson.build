lib_sources += files(
  'calls.c',
  'file.c',
  'folder.c',
  'lock.c',
  'map.c',
  'monitor.c',
  'process.c',
)
