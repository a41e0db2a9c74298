# The package for CMake's find_package(). Writing it needs no CMake.
package_folder = get_option('libdir') / 'cmake/libckpt'
soname = is_macos ? 'libckpt.@0@.dylib' : 'libckpt.so.@0@'
foreach name : ['libckpt-config.cmake', 'libckpt-config-version.cmake']
  configure_file(
    input: name + '.in',
    output: name,
    configuration: {
      'VERSION': meson.project_version(),
      'SONAME': soname.format(abi_version.split('.')[0]),
      'LIBDIR': get_option('prefix') / get_option('libdir'),
      'INCLUDEDIR': get_option('prefix') / get_option('includedir'),
      'POINTER_SIZE': cc.sizeof('void *'),
    },
    install_dir: package_folder,
    install_tag: 'devel',
  )
endforeach
install_data('dependencies.cmake', install_dir: package_folder, install_tag: 'devel')
