lib_sources += files(
  'average.c',
  'best.c',
  'convert.c',
  'destination.c',
  'export.c',
  'from_run.c',
  'model_folder.c',
  'owner_files.c',
  'relay.c',
  'side_files.c',
  'source.c',
  'winner.c',
)
