busted = find_program('busted', required: get_option('tests'))
foreach version, module : lua_modules
  # Sanitizers would find nothing with 5.3 that they do not with 5.4, which runs the same code.
  if version == '5.3' and '5.4' in lua_modules and get_option('b_sanitize') != 'none'
    continue
  endif
  environment = {
    'LUA_CPATH': meson.project_build_root() / 'bindings/lua' / version / '?.so;;',
    'LUA_PATH': meson.current_source_dir() / '?.lua;;',
    'CKPT_CACHE': meson.current_build_dir() / 'cache-' + version,
  }
  # The interpreter is not sanitized, and ASan's runtime must be loaded before it starts.
  if get_option('b_sanitize').contains('address')
    runtime = run_command(cc.cmd_array(), '-print-file-name=libasan.so', check: true)
    environment += {'LD_PRELOAD': runtime.stdout().strip()}
    # GCC 12's leak check can crash on the thread-local storage of a module that was loaded late.
    environment += {'LSAN_OPTIONS': 'intercept_tls_get_addr=0'}
  endif
  lua = find_program(version == 'jit' ? 'luajit' : 'lua' + version, required: get_option('tests'))
  if busted.found() and lua.found()
    test(
      'specs-' + version,
      lua,
      args: [busted.full_path(), '--output=TAP', meson.current_source_dir()],
      depends: module,
      env: environment,
      suite: 'lua',
      protocol: 'tap',
      timeout: 300,
    )
  endif
  host = executable('starved-' + version, 'host.c', dependencies: lua_host_deps[version])
  test('host_survives_each_failed_allocation-' + version, host, suite: 'lua', timeout: 120)
  closing = executable('closing-' + version, 'closing.c', dependencies: lua_host_deps[version])
  test('closing_lua_finishes_a_save-' + version, closing, suite: 'lua', timeout: 120)
  reaching = executable('reaching-' + version, 'reaching.c', dependencies: lua_host_deps[version])
  test('host_reaches_the_memory_of_tensors-' + version, reaching, suite: 'lua')
endforeach

executable('start', 'handover/start.c', dependencies: libckpt_dep)
