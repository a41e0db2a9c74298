if get_option('examples').allowed()
  subdir('examples')
endif

doxygen = find_program('doxygen', required: get_option('docs'))
if doxygen.found()
  doxyfile = configure_file(
    input: 'Doxyfile.in',
    output: 'Doxyfile',
    configuration: {
      'VERSION': meson.project_version(),
      'SOURCE': meson.project_source_root(),
      'OUTPUT': meson.current_build_dir(),
    },
  )
  run_target('docs', command: [doxygen, doxyfile])
endif
