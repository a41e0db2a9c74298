lua_modules += {flavor: shared_module('ckpt', kwargs: lua_module_arguments)}
