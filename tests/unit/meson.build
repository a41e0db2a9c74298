support = static_library(
  'support',
  ['fault_support.c', 'group_support.c', 'run_support.c', 'support.c'],
  dependencies: [internal_dep, cmocka],
)

# Each test_NAME.c is one program.
unit_tests = [
  'average',
  'background',
  'base',
  'bit_flips',
  'cadence',
  'cast',
  'ckptz',
  'cluster',
  'columns',
  'commit',
  'compress',
  'convert',
  'descriptors',
  'dict',
  'diff',
  'encode',
  'environment',
  'export',
  'foreign',
  'header',
  'history',
  'huffman',
  'long_run',
  'manifest',
  'model',
  'nested',
  'os',
  'pipeline',
  'plan',
  'prune',
  'reader',
  'replace',
  'restore',
  'restore_names',
  'restore_shapes',
  'resume',
  'retention',
  'rules',
  'save',
  'scan',
  'select',
  'shards',
  'slice',
  'state',
  'stream',
  'sweep',
  'sweep_export',
  'trainer_state',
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
  # The suite `quick` is what ./dev test portability runs. Flipping every bit would take it minutes.
  suites = name == 'bit_flips' ? ['unit'] : ['unit', 'quick']
  test(name, program, suite: suites, protocol: 'tap', env: ['CMOCKA_MESSAGE_OUTPUT=TAP'], timeout: 300)
endforeach
