lib_sources += files(
  'fallback.c',
  'fresh_start.c',
  'load.c',
  'resume.c',
)
