lib_sources = []
subdir('base')
subdir('os')
subdir('tensor')
subdir('format')
subdir('policy')
subdir('io')
subdir('store')
subdir('read')
subdir('write')
subdir('transform')
subdir('state')
subdir('checkpoint')
subdir('run')
subdir('retention')
subdir('remote')
subdir('open')
subdir('save')
subdir('resume')
subdir('export')
subdir('sweep')

zlib = dependency(
  'zlib',
  not_found_message: 'libckpt needs the headers of zlib: install zlib1g-dev (Debian, Ubuntu), ' +
    'or zlib-devel (Fedora, RHEL)',
)
lib_dependencies = [
  jansson,
  zlib,
  dependency('threads'),
  cc.find_library('m', required: false),
] + dl
lib_include = [public_include, include_directories('.')]

# Compiled once: the installed libraries are made from it, and unit tests reach inside it.
internal = static_library(
  'ckpt-internal',
  lib_sources,
  include_directories: lib_include,
  dependencies: [lib_dependencies, curl_headers],
  gnu_symbol_visibility: 'hidden',
  pic: true,
)
internal_dep = declare_dependency(
  link_with: internal,
  include_directories: lib_include,
  dependencies: lib_dependencies,
)

version_script = meson.current_source_dir() / 'libckpt.map'
shared_linking = {
  'link_whole': internal,
  'dependencies': lib_dependencies,
  'link_args': ['-Wl,--version-script=' + version_script],
  'link_depends': version_script,
}
abi_version = '1.0.0'
libckpt_shared = shared_library('ckpt', kwargs: shared_linking, version: abi_version, install: true)

# Visibility means nothing in an archive. Linking its objects into one, whose hidden symbols are
# then made local, keeps internal names from colliding with a user's.
prelinked = custom_target(
  input: internal,
  output: 'prelinked.o',
  command: [cc.cmd_array(), '-r', '-nostdlib', '-Wl,--whole-archive', '@INPUT@', '-o', '@OUTPUT@'],
)
localized = custom_target(
  input: prelinked,
  output: 'libckpt.o',
  command: [find_program('objcopy'), '--localize-hidden', '@INPUT@', '@OUTPUT@'],
)
libckpt_static = static_library('ckpt', localized, install: true)

# The public API alone. It is static, so that what links it runs from any prefix.
libckpt_dep = declare_dependency(
  link_with: libckpt_static,
  include_directories: public_include,
  dependencies: lib_dependencies,
)

install_headers('../include/libckpt.h')
install_headers('../include/libckpt/store.h', subdir: 'libckpt')
import('pkgconfig').generate(
  libckpt_shared,
  name: 'libckpt',
  libraries_private: lib_dependencies,
  description: 'Training checkpoints: safetensors files, and the folder they pile up in',
)
subdir('cmake')
