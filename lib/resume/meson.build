lib_sources += files(
  'fallback.c',
  'fingerprint.c',
  'fresh_start.c',
  'load.c',
  'needed_files.c',
  'resume.c',
)
