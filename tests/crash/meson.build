# The scenarios, the filesystems to act them out on, and the oracle that judges what they leave.
crash_support = static_library(
  'crash_support',
  'filesystems.c',
  'observe.c',
  'oracle.c',
  'scenarios.c',
  'specimen.c',
  'tiers.c',
  dependencies: internal_dep,
)

test(
  'fault_sweep',
  executable(
    'test_fault_sweep',
    'image.c',
    'injector.c',
    'probes.c',
    'test_fault_sweep.c',
    link_with: crash_support,
    dependencies: [internal_dep, cmocka],
  ),
  suite: ['crash', 'exhaustive'],
  protocol: 'tap',
  env: exhaustive_env,
  timeout: 1800,
)

test(
  'threads',
  executable('test_threads', 'test_threads.c', link_with: support, dependencies: [internal_dep, cmocka]),
  suite: ['crash', 'quick'],
  protocol: 'tap',
  env: ['CMOCKA_MESSAGE_OUTPUT=TAP'],
  timeout: 300,
)

# pytest runs this one, to kill it and to fill its disk.
executable('trainer', 'trainer.c', dependencies: libckpt_dep)

test(
  'power_loss',
  executable(
    'test_power_loss',
    'disk_model_record.c',
    'disk_model_search.c',
    'disk_model_states.c',
    'stories.c',
    'test_power_loss.c',
    include_directories: support_include,
    link_with: [crash_support, support],
    dependencies: [internal_dep, cmocka],
  ),
  suite: ['crash', 'exhaustive', 'power'],
  priority: 1, # the longest starts first
  protocol: 'tap',
  env: exhaustive_env,
  timeout: 1800,
)

# Sanitizers make frames larger.
if get_option('b_sanitize') == 'none'
  test(
    'small_stack',
    executable(
      'test_small_stack',
      'test_small_stack.c',
      include_directories: support_include,
      link_with: [crash_support, support],
      dependencies: [internal_dep, cmocka],
    ),
    suite: ['crash', 'quick'],
    protocol: 'tap',
    env: ['CMOCKA_MESSAGE_OUTPUT=TAP'],
    timeout: 300,
  )
endif
