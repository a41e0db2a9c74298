support = static_library('support', 'run_support.c', 'support.c', dependencies: [internal_dep, cmocka])

# Each test_NAME.c is one program.
unit_tests = [
  'base',
  'cadence',
  'cast',
  'dict',
  'encode',
  'export',
  'header',
  'manifest',
  'model',
  'os',
  'pipeline',
  'plan',
  'reader',
  'resume',
  'retention',
  'rules',
  'save',
  'scan',
  'shards',
  'slice',
  'state',
  'transfer',
  'verify',
]

foreach name : unit_tests
  program = executable(
    'test_' + name,
    'test_' + name + '.c',
    link_with: support,
    dependencies: [internal_dep, cmocka],
  )
  test(name, program, suite: 'unit', protocol: 'tap', env: ['CMOCKA_MESSAGE_OUTPUT=TAP'], timeout: 300)
endforeach
