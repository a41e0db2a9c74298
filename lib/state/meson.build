lib_sources += files(
  'group.c',
  'lockstep.c',
  'state.c',
)
