lib_sources += files(
  'evaluate.c',
  'find.c',
  'links.c',
  'plan.c',
  'prune.c',
  'select.c',
  'stored_policy.c',
)
