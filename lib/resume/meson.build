lib_sources += files(
  'load.c',
  'resume.c',
)
