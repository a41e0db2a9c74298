test(
  'install',
  find_program('test_install.sh'),
  args: [
    find_program('meson').full_path(),
    meson.project_build_root(),
    meson.project_version(),
    get_option('prefix'),
    get_variable('ckpt_program', []),
  ],
  depends: [libckpt_shared, libckpt_static],
  env: {'CC': ' '.join(cc.cmd_array())},
  suite: 'abi',
  protocol: 'tap',
  timeout: 300,
)
