lib_sources += files(
  'calls.c',
  'file.c',
  'folder.c',
  'guard.c',
  'holder.c',
  'lock.c',
  'map.c',
  'monitor.c',
  'process.c',
)
