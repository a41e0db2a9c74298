lib_sources += files(
  'group.c',
  'lockstep.c',
  'metrics.c',
  'pulse.c',
  'replicas.c',
  'roles.c',
  'state.c',
)
