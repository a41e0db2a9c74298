project(
  'libckpt',
  'c',
  version: '1.1.0',
  meson_version: '>= 0.61',
  default_options: ['c_std=c11', 'warning_level=3', 'buildtype=debugoptimized'],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-D_FILE_OFFSET_BITS=64',
  cc.get_supported_arguments(
    '-Wshadow',
    '-Wstrict-prototypes',
    '-Wmissing-prototypes',
    '-Wformat=2',
    '-Wvla',
    '-Wundef',
  ),
  language: 'c',
)

public_include = include_directories('include')
jansson = dependency(
  'jansson',
  version: '>= 2.13',
  not_found_message: 'libckpt needs the headers of jansson 2.13 or later: install libjansson-dev ' +
    'and pkg-config (Debian, Ubuntu), or jansson-devel (Fedora, RHEL)',
)

subdir('lib')
if get_option('cli').disable_auto_if(meson.is_subproject()).allowed()
  subdir('bindings/cli')
endif
if get_option('cpp').allowed()
  subdir('bindings/cpp')
endif
if get_option('lua').enabled()
  subdir('bindings/lua')
endif
if get_option('python').enabled()
  subdir('bindings/python')
endif
meson.override_dependency('libckpt', libckpt_dep)

# A parent project wants the library, and not our examples and tests.
if meson.is_subproject()
  subdir_done()
endif
subdir('doc')
cmocka = dependency('cmocka', required: get_option('tests'))
if cmocka.found()
  subdir('tests')
endif
