lib_sources += files(
  'group.c',
  'lockstep.c',
  'metrics.c',
  'state.c',
)
