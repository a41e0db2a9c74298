lib_sources += files(
  'discover.c',
  'leaderboard.c',
  'sweep.c',
  'trials.c',
)
