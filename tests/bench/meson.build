foreach program : ['delay', 'native', 'scaling']
  executable(program, program + '.c', 'measure.c', dependencies: [libckpt_dep, dependency('threads')])
endforeach

# Its ranks are threads, as in the unit tests.
executable(
  'crowd',
  ['crowd.c', 'measure.c'],
  include_directories: support_include,
  link_with: support,
  dependencies: [internal_dep, cmocka],
)
