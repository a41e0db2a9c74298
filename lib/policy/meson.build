lib_sources += files(
  'retention.c',
  'rules.c',
  'rules_json.c',
  'sweep_retention.c',
)
