lib_sources += files('restore.c')
