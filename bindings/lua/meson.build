lua_sources = files(
  'arguments.c',
  'borrowing.c',
  'call.c',
  'callbacks.c',
  'checkpoint.c',
  'element.c',
  'escape.c',
  'evaluate.c',
  'fallback.c',
  'fields.c',
  'files.c',
  'flatten.c',
  'group.c',
  'handle.c',
  'integer.c',
  'job.c',
  'keys.c',
  'memo.c',
  'module.c',
  'options.c',
  'reader.c',
  'report.c',
  'restore.c',
  'rules.c',
  'run.c',
  'state.c',
  'sweep.c',
  'tensor.c',
  'text.c',
  'transforms.c',
  'unflatten.c',
  'update.c',
  'wrap.c',
)
lua_include = include_directories('.')
install_headers('libckpt_lua.h')

# By interpreter, '5.3', '5.4' or 'jit': the module, and what a host needs to link it in.
lua_modules = {}
lua_host_deps = {}
foreach flavor, lookup : {
  '5.3': {'names': ['lua5.3', 'lua-5.3', 'lua'], 'version': ['>= 5.3', '< 5.4']},
  '5.4': {'names': ['lua5.4', 'lua-5.4', 'lua'], 'version': ['>= 5.4', '< 5.5']},
  'jit': {'names': ['luajit'], 'version': '>= 2.1'},
}
  # One name at a time: given several, meson would take "lua" for the version that it found first.
  foreach name : lookup['names']
    interpreter = dependency(name, version: lookup['version'], required: false)
    if interpreter.found()
      break
    endif
  endforeach
  if interpreter.found()
    # A module takes Lua's symbols from the program that loads it.
    lua_headers = interpreter.as_system().partial_dependency(compile_args: true, includes: true)
    lua_archive = static_library(
      'ckpt-lua-' + flavor,
      lua_sources,
      dependencies: [libckpt_dep, lua_headers],
      gnu_symbol_visibility: 'hidden',
      pic: true,
      install: true,
    )
    lua_host_deps += {
      flavor: declare_dependency(
        link_with: lua_archive,
        include_directories: lua_include,
        dependencies: [libckpt_dep, interpreter.as_system()],
      ),
    }
    lua_module_arguments = {
      'name_prefix': '',
      'name_suffix': 'so', # on macOS too
      'link_whole': lua_archive,
      'dependencies': libckpt_dep,
      'link_args': cc.get_supported_link_arguments('-Wl,--exclude-libs,libckpt.a'),
      'install': true,
      'install_dir': get_option('libdir') / 'lua' / (flavor == 'jit' ? '5.1' : flavor),
    }
    # All the modules are ckpt.so, so each needs a folder.
    subdir(flavor)
  endif
endforeach
if lua_modules.keys().length() == 0
  error('the Lua module needs Lua 5.3, Lua 5.4 or LuaJIT: install liblua5.4-dev, for example')
endif
