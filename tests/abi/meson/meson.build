# A user's project, with libckpt in subprojects/ and settings that differ from libckpt's.
project('parent', 'c', default_options: ['c_std=c99', 'buildtype=plain'])

libckpt = dependency('libckpt', version: '>= 1.0', fallback: 'libckpt')
executable('consumer', 'consumer.c', dependencies: libckpt)
