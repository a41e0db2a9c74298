lib_sources += files(
  'alerts.c',
  'displacers.c',
  'evaluate.c',
  'find.c',
  'former.c',
  'links.c',
  'plan.c',
  'policy_file.c',
  'prune.c',
  'rewound.c',
  'select.c',
  'stored_policy.c',
)
