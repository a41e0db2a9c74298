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

# Visibility means nothing in an archive, so internal names could collide with a user's. ELF's
# tools make them local, below. For macOS they get a prefix.
is_macos = host_machine.system() == 'darwin'
prefix_dep = []
if is_macos
  prefix_header = custom_target(
    output: 'internal_prefix.h',
    command: [find_program('prefix.py'), '@OUTPUT@'],
    build_always_stale: true,
  )
  prefix_dep = declare_dependency(
    sources: prefix_header,
    compile_args: '-include' + prefix_header.full_path(),
  )
endif

# Compiled once: the installed libraries are made from it, and unit tests reach inside it.
internal = static_library(
  'ckpt-internal',
  lib_sources,
  # objcopy cannot make a symbol local in the compiler's intermediate code. And a trainer's -Ofast
  # would lose the NaNs that tell of a diverged run; clang warns of that flag unless it follows
  # -ffp-contract.
  c_args: ['-fno-lto', '-ffp-contract=off', '-fno-fast-math', '-ffunction-sections', '-fdata-sections'],
  include_directories: lib_include,
  dependencies: [lib_dependencies, curl_headers, prefix_dep],
  gnu_symbol_visibility: 'hidden',
  pic: true,
)
internal_dep = declare_dependency(
  link_with: internal,
  include_directories: lib_include,
  dependencies: [lib_dependencies, prefix_dep],
)

objects = internal.extract_all_objects(recursive: false)
shared_linking = {'objects': objects, 'dependencies': lib_dependencies}
if is_macos
  drop_unused = '-Wl,-dead_strip'
  libckpt_static = static_library('ckpt', objects: objects, install: true)
else
  drop_unused = '-Wl,--gc-sections'
  version_script = meson.current_source_dir() / 'libckpt.map'
  shared_linking += {
    'link_args': '-Wl,--version-script=' + version_script,
    'link_depends': version_script,
  }
  # Without --unique, static functions of one name would share a section, and be kept together.
  prelink = ['-r', '-nostdlib', cc.get_supported_link_arguments('-Wl,--unique')]
  prelinked = custom_target(
    input: internal,
    output: 'prelinked.o',
    command: [cc.cmd_array(), prelink, '-Wl,--whole-archive', '@INPUT@', '-o', '@OUTPUT@'],
  )
  localized = custom_target(
    input: prelinked,
    output: 'libckpt.o',
    command: [find_program('objcopy'), '--localize-hidden', '@INPUT@', '@OUTPUT@'],
  )
  libckpt_static = static_library('ckpt', localized, install: true)
endif
abi_version = '1.1.0'
can_share = '-static' not in get_option('c_link_args')
libckpt_shared = shared_library(
  'ckpt',
  kwargs: shared_linking,
  version: abi_version,
  build_by_default: can_share,
  install: can_share,
)

# The public API alone. It is static, so that what links it runs from any prefix.
libckpt_dep = declare_dependency(
  link_with: libckpt_static,
  link_args: drop_unused,
  include_directories: public_include,
  dependencies: lib_dependencies,
)

install_headers('../include/libckpt.h')
install_headers('../include/libckpt/dlpack.h', '../include/libckpt/store.h', subdir: 'libckpt')
import('pkgconfig').generate(
  libckpt_shared,
  name: 'libckpt',
  libraries_private: [lib_dependencies, drop_unused],
  description: 'Training checkpoints: safetensors files, and the folder they pile up in',
)
subdir('cmake')
