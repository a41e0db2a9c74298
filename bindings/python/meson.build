python = import('python').find_installation()
site_packages = python.get_install_dir(pure: false)

# install_subdir() takes no patterns, so this lists the bytecode cache of every folder, made or not.
list_caches = '''
import os, sys
for folder, _, _ in os.walk(sys.argv[1]):
    print(os.path.relpath(os.path.join(folder, "__pycache__"), sys.argv[1]))
'''
caches = run_command(python, '-c', list_caches, meson.current_source_dir() / 'libckpt', check: true)

# The whole folder, so that a new module needs no listing.
install_subdir(
  'libckpt',
  install_dir: site_packages,
  install_tag: 'python-runtime',
  exclude_directories: caches.stdout().split(),
)

# The package has a library of its own, so it needs no search path and the versions always match.
shared_library(
  'ckpt',
  kwargs: shared_linking,
  name_suffix: 'so', # on macOS too, so that the package looks for one name
  install: true,
  install_dir: site_packages / 'libckpt',
  install_tag: 'python-runtime',
)
