# The scenarios, the filesystems to act them out on, and the oracle that judges what they leave.
crash_support = static_library(
  'crash_support',
  'filesystems.c',
  'observe.c',
  'oracle.c',
  'scenarios.c',
  'specimen.c',
  dependencies: internal_dep,
)

test(
  'fault_sweep',
  executable(
    'test_fault_sweep',
    'injector.c',
    'probes.c',
    'test_fault_sweep.c',
    link_with: crash_support,
    dependencies: [internal_dep, cmocka],
  ),
  suite: 'crash',
  protocol: 'tap',
  env: ['CMOCKA_MESSAGE_OUTPUT=TAP'],
  timeout: 1800,
)
