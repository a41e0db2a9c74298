lib_sources += files(
  'budget.c',
  'divergence.c',
  'former.c',
  'keep.c',
  'ranking.c',
  'retention.c',
  'rules.c',
  'rules_json.c',
  'shares.c',
  'sweep_retention.c',
)
