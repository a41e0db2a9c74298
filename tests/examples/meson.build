test('loop_resumes_and_exports', find_program('test_loop.sh'), args: loop_example, suite: 'examples')
if is_variable('cpp_loop_example')
  test('cpp_loop_resumes_and_exports', find_program('test_loop.sh'), args: cpp_loop_example, suite: 'examples')
endif

if is_variable('ckpt_program')
  test(
    'killed_training_ends_on_the_same_bits',
    demo_script,
    args: [train_example, ckpt_program, meson.current_build_dir() / 'out'],
    suite: 'examples',
    timeout: 300,
  )
endif

if mpi.found() and is_variable('ckpt_program')
  killable = executable('mpi-killable', mpi_source, 'mpi_killer.c', dependencies: [libckpt_dep, mpi])
  foreach name : [
    'a_rank_killed_in_a_save_loses_nothing',
    'an_interrupted_run_ends_on_the_same_bits',
    'four_ranks_resume_on_three_then_one_then_two',
    'the_command_verifies_and_exports_what_ranks_saved',
  ]
    test(
      name,
      find_program('test_mpi.sh'),
      args: [name, mpi_example, killable, ckpt_program],
      suite: 'mpi',
      is_parallel: false,
      timeout: 300,
    )
  endforeach
endif
