support_include = include_directories('support')
support = static_library(
  'support',
  'support/crowd_support.c',
  'support/device_support.c',
  'support/fault_support.c',
  'support/group_support.c',
  'support/run_support.c',
  'support/store_support.c',
  'support/tiers_support.c',
  'support/support.c',
  dependencies: [internal_dep, cmocka],
)

# The folders are those of lib/. Each FOLDER/test_NAME.c is one program.
unit_tests = {
  'base': ['base', 'crc32', 'log'],
  'os': ['os'],
  'tensor': ['cast', 'columns', 'dict', 'rebind', 'transfer'],
  'format': ['array', 'ckptz', 'header', 'huffman', 'inflate', 'json', 'manifest', 'nested', 'placement', 'trainer_state'],
  'policy': ['retention', 'retention_model', 'rules'],
  'io': ['local', 'odd_mounts', 'pipeline', 'replace', 'sync', 'wait'],
  'store': ['by_url'],
  'read': ['descriptors', 'imported', 'locate', 'rank_files', 'reader', 'slice', 'stream'],
  'write': ['blocks', 'compress', 'encode', 'save', 'shards'],
  'transform': ['diff', 'match_names', 'restore', 'restore_blocks', 'restore_names', 'restore_shapes'],
  'state': ['replicas', 'roles', 'state'],
  'checkpoint': ['foreign', 'trainer_layouts'],
  'run': ['cadence', 'cluster', 'history', 'scan'],
  'retention': ['evaluate', 'long_run', 'plan', 'prune', 'safeguards', 'select', 'shared_space', 'space'],
  'remote': ['outage', 'simulation', 'stale_folder', 'tiers'],
  'open': ['bit_flips', 'environment', 'format', 'verify'],
  'save': ['background', 'commit', 'crowd', 'device', 'group', 'group_faults', 'incremental', 'recorded', 'survey', 'unchanged'],
  'resume': ['fallback', 'fresh_start', 'group_resume', 'needed_files', 'overlaps', 'resume'],
  'export': ['average', 'best', 'consolidate', 'convert', 'export', 'parts', 'planned'],
  'sweep': ['sweep', 'sweep_export'],
}
unit_tests += {'store/s3': [curl.found() ? 's3' : 'without_s3']}

foreach folder, names : unit_tests
  foreach name : names
    program = executable(
      'test_' + name,
      folder / 'test_' + name + '.c',
      c_args: samples,
      include_directories: support_include,
      link_with: support,
      dependencies: [internal_dep, cmocka],
    )
    # The suite `quick` is what ./dev test portability runs. These would take it minutes.
    exhaustive = name in ['bit_flips', 'crowd', 'group_faults', 'simulation']
    test(
      name,
      program,
      suite: ['unit', exhaustive ? 'exhaustive' : 'quick'],
      protocol: 'tap',
      env: exhaustive ? exhaustive_env : ['CMOCKA_MESSAGE_OUTPUT=TAP'],
      timeout: exhaustive ? 1800 : 600,
    )
  endforeach
endforeach
