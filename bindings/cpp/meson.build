# Headers only: installing them needs no C++ compiler.
install_headers('libckpt.hpp', 'libckpt_torch.hpp')
install_headers(
  'libckpt/dict.hpp',
  'libckpt/handle.hpp',
  'libckpt/reader.hpp',
  'libckpt/run.hpp',
  'libckpt/sweep.hpp',
  'libckpt/torch_nested.hpp',
  'libckpt/torch_optimizer.hpp',
  'libckpt/torch_tensors.hpp',
  subdir: 'libckpt',
)
libckpt_dep = declare_dependency(include_directories: '.', dependencies: libckpt_dep)
