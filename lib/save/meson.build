lib_sources += files(
  'adopt.c',
  'background.c',
  'commit.c',
  'rank_files.c',
  'save.c',
  'snapshot.c',
  'stage.c',
)
