lib_sources += files(
  'adopt.c',
  'background.c',
  'commit.c',
  'follow.c',
  'previous.c',
  'rank_files.c',
  'save.c',
  'scores.c',
  'snapshot.c',
  'stage.c',
  'survey.c',
  'unchanged.c',
)
