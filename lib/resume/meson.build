lib_sources += files(
  'fallback.c',
  'load.c',
  'resume.c',
)
