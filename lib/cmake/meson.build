# The package for CMake's find_package(). Writing it needs no CMake.
foreach name : ['libckpt-config.cmake', 'libckpt-config-version.cmake']
  configure_file(
    input: name + '.in',
    output: name,
    configuration: {
      'VERSION': meson.project_version(),
      'SOVERSION': abi_version.split('.')[0],
      'LIBDIR': get_option('prefix') / get_option('libdir'),
      'INCLUDEDIR': get_option('prefix') / get_option('includedir'),
      'POINTER_SIZE': cc.sizeof('void *'),
    },
    install_dir: get_option('libdir') / 'cmake/libckpt',
    install_tag: 'devel',
  )
endforeach
