lib_sources = []
subdir('base')
subdir('os')
subdir('tensor')
subdir('format')
subdir('policy')
subdir('file')
subdir('run')

isal = dependency('libisal', required: get_option('isal'))
lib_dependencies = [
  jansson,
  dependency('zlib'),
  dependency('threads'),
  cc.find_library('m', required: false),
  isal,
]
lib_include = [public_include, include_directories('.')]

# Compiled once: the installed libraries are made from it, and unit tests reach inside it.
internal = static_library(
  'ckpt-internal',
  lib_sources,
  c_args: ['-DHAVE_ISAL=@0@'.format(isal.found().to_int())],
  include_directories: lib_include,
  dependencies: lib_dependencies,
  gnu_symbol_visibility: 'hidden',
  pic: true,
)
internal_dep = declare_dependency(
  link_with: internal,
  include_directories: lib_include,
  dependencies: lib_dependencies,
)
libckpt_dep = internal_dep
