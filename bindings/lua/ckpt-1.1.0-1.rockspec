-- For `luarocks make` in a checkout: in this folder, or at the top with this file's path.
rockspec_format = "3.0"
package = "ckpt"
version = "1.1.0-1"
source = { url = "." }
description = { summary = "Training checkpoints: safetensors files, and the folder they pile up in" }
supported_platforms = { "linux" }
dependencies = { "lua >= 5.1" } -- 5.1 stands for LuaJIT. rock.sh refuses the others, and says why.
build = {
  type = "command",
  build_command = [[if [ -d bindings/lua ]; then cd bindings/lua; fi
    CFLAGS="$(CFLAGS)" ./rock.sh "$(LUA_INCDIR)" "$(LIBDIR)"]],
  copy_directories = {},
}
