lib_sources += files(
  'average.c',
  'convert.c',
  'destination.c',
  'export.c',
  'model_folder.c',
  'owner_files.c',
  'side_files.c',
  'winner.c',
)
