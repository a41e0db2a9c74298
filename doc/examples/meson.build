loop_example = executable('loop', 'loop.c', dependencies: libckpt_dep)
train_example = executable('train', 'train.c', 'mlp.c', dependencies: libckpt_dep)
executable('warm_start', 'warm_start.c', dependencies: libckpt_dep)
demo_script = find_program('demo.sh')

if get_option('cpp').allowed() and add_languages('cpp', required: get_option('cpp'), native: false)
  cpp_loop_example = executable(
    'loop-cpp',
    'loop.cpp',
    dependencies: libckpt_dep,
    override_options: ['cpp_std=c++17'],
  )
endif

foreach version, lua : get_variable('lua_host_deps', {})
  executable('host-' + version, 'host.c', 'mlp.c', dependencies: lua)
endforeach

mpi = dependency('mpi', language: 'c', required: get_option('mpi'), include_type: 'system')
if mpi.found()
  mpi_source = files('mpi.c')
  mpi_example = executable('mpi', mpi_source, dependencies: [libckpt_dep, mpi])
endif
