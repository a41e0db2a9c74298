if not add_languages('cpp', required: get_option('cpp'), native: false)
  subdir_done()
endif

program = executable(
  'test_layer',
  'test_layer.cpp',
  link_with: support,
  dependencies: [libckpt_dep, cmocka, dependency('threads')],
  override_options: ['cpp_std=c++17'],
)
test('layer', program, suite: 'cpp', protocol: 'tap', env: ['CMOCKA_MESSAGE_OUTPUT=TAP'], timeout: 300)
