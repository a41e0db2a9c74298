lib_sources += files(
  'group.c',
  'lockstep.c',
  'metrics.c',
  'replicas.c',
  'roles.c',
  'state.c',
)
