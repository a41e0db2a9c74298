lib_sources += files(
  'find.c',
  'links.c',
  'plan.c',
  'prune.c',
  'select.c',
  'stored_policy.c',
)
