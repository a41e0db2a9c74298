# Each fuzz_NAME.c is one program, with the number of inputs that the brief run gives it.
fuzz_targets = {
  'block_map': 20000,
  'ckptz': 5000,
  'head': 20000,
  'header': 30000,
  'index': 30000,
  'manifest': 20000,
  'npy': 20000,
  'pickle': 30000,
  'plan': 30000,
  'policy': 30000,
  'rules': 30000,
  'small': 30000,
  'torch': 20000,
  'trainer': 30000,
  'tree': 30000,
  'zip': 20000,
}
if curl.found()
  fuzz_targets += {'s3': 200000}
endif

fuzz_sources = []
foreach name, runs : fuzz_targets
  fuzz_sources += 'fuzz_' + name + '.c'
endforeach

# Only ./dev fuzz can link them. Other builds compile them, for the warnings and clang-tidy.
if '-fsanitize=fuzzer-no-link' not in get_option('c_args')
  static_library('fuzz', 'fuzz.c', 'mutate_json.c', fuzz_sources, c_args: samples, dependencies: internal_dep)
  subdir_done()
endif

# Coverage of the mutator would only be noise.
mutator = static_library(
  'mutator',
  'mutate_json.c',
  c_args: '-fno-sanitize=fuzzer-no-link',
  dependencies: internal_dep,
)
foreach name, runs : fuzz_targets
  program = executable(
    'fuzz_' + name,
    'fuzz_' + name + '.c',
    'fuzz.c',
    objects: name in ['ckptz', 'npy', 'pickle', 's3', 'torch', 'zip'] ? [] : mutator.extract_objects('mutate_json.c'),
    c_args: samples,
    dependencies: internal_dep,
    # Clang 14's ASan can crash at start in a program that is loaded at a very random address.
    link_args: ['-fsanitize=fuzzer', '-no-pie'],
  )
  test(name, find_program('run.sh'), args: [program, runs.to_string()], suite: 'fuzz', timeout: 600)
endforeach
