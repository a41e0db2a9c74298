lib_sources += files(
  'cache.c',
  'folder_store.c',
  'location.c',
  'objects.c',
  'outbox.c',
  'registry.c',
  'retry.c',
  'transfer.c',
  'url.c',
  'verbs.c',
)
subdir('s3')
