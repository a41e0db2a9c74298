lib_sources += files(
  'budget.c',
  'divergence.c',
  'former.c',
  'keep.c',
  'ranking.c',
  'retention.c',
  'rules.c',
  'rules_json.c',
  'sweep_retention.c',
)
