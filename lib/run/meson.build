lib_sources += files(
  'find.c',
  'plan.c',
  'stored_policy.c',
)
