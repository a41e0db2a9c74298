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
