executable('native', 'native.c', dependencies: libckpt_dep)
