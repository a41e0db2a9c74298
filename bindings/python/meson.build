site_packages = import('python').find_installation().get_install_dir(pure: false)

# The whole folder, so that a new module needs no listing.
install_subdir(
  'libckpt',
  install_dir: site_packages,
  install_tag: 'python-runtime',
  exclude_directories: [
    '__pycache__',
    '_arrays/__pycache__',
    '_foreign/__pycache__',
    '_native/__pycache__',
  ],
)

# The package has a library of its own, so it needs no search path and the versions always match.
shared_library(
  'ckpt',
  kwargs: shared_linking,
  install: true,
  install_dir: site_packages / 'libckpt',
  install_tag: 'python-runtime',
)
