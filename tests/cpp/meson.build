if not add_languages('cpp', required: get_option('cpp'), native: false)
  subdir_done()
endif

program = executable(
  'test_layer',
  'test_layer.cpp',
  link_with: support,
  dependencies: [libckpt_dep, cmocka],
  override_options: ['cpp_std=c++17'],
)
test('layer', program, suite: 'cpp', protocol: 'tap', env: ['CMOCKA_MESSAGE_OUTPUT=TAP'], timeout: 300)

# Users compile the header with their own compiler, standard and warnings.
if get_option('b_sanitize') == 'none'
  test(
    'layer_compiles_with_clang_as_cpp20',
    find_program('env'),
    args: [
      ['clang++', '-std=c++20', '-fsyntax-only', '-Werror'],
      ['-Wall', '-Wextra', '-Wpedantic', '-Wshadow', '-Wconversion'],
      ['-I', meson.project_source_root() / 'include'],
      ['-I', meson.project_source_root() / 'bindings/cpp'],
      files('test_layer.cpp'),
    ],
    suite: 'cpp',
    timeout: 300,
  )
endif
