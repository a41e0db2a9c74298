lib_sources += files(
  'contest.c',
  'retention.c',
  'rules.c',
  'rules_json.c',
)
