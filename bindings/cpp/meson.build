# Headers only: installing them needs no C++ compiler.
install_headers('libckpt.hpp', 'libckpt_torch.hpp')
libckpt_dep = declare_dependency(include_directories: '.', dependencies: libckpt_dep)
