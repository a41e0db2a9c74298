lib_sources += files(
  'adopt.c',
  'amend.c',
  'aside.c',
  'commit.c',
  'find.c',
  'history.c',
  'lock.c',
  'plan.c',
  'prune.c',
  'save.c',
  'stage.c',
  'stored_policy.c',
)
