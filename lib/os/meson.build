lib_sources += files(
  'calls.c',
  'file.c',
  'folder.c',
  'guard.c',
  'linux.c',
  'lock.c',
  'macos.c',
  'map.c',
  'monitor.c',
  'posix.c',
  'process.c',
  'thread.c',
)
