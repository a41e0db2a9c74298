# The suites that need no Python packages. ./dev runs the others too.

# For tests of thousands of cases. meson has malloc fill each buffer, which makes them far slower.
exhaustive_env = ['CMOCKA_MESSAGE_OUTPUT=TAP', 'MALLOC_PERTURB_=0']

# Where the files are that torch, NumPy and Paddle have written for the C tests.
samples = '-DSAMPLE_FOLDER="@0@"'.format(meson.current_source_dir() / 'samples' / 'files')

subdir('unit')
subdir('crash')
subdir('fuzz')
subdir('bench')
subdir('scenarios')
if get_option('cpp').allowed()
  subdir('cpp')
endif
if get_option('examples').allowed()
  subdir('examples')
endif
if get_option('lua').enabled()
  subdir('lua')
endif
# A sanitized library is not one to install: programs need the sanitizer's flags to link it.
if get_option('b_sanitize') == 'none'
  subdir('abi')
endif
