# The suites that need no Python packages. ./dev test runs the others too.
subdir('unit')
subdir('crash')
subdir('fuzz')
subdir('bench')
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
