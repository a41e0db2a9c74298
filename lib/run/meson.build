lib_sources += files(
  'amend.c',
  'aside.c',
  'cadence.c',
  'damage.c',
  'folder.c',
  'history.c',
  'job.c',
  'lock.c',
  'notes.c',
  'rewind.c',
  'scan.c',
  'snapshot_buffer.c',
)
