lib_sources += files(
  'divergence.c',
  'former.c',
  'ranking.c',
  'retention.c',
  'rules.c',
  'rules_json.c',
  'sweep_retention.c',
)
