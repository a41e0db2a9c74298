curl = dependency(
  'libcurl',
  version: '>= 7.62',
  required: get_option('s3'),
  static: false,
  not_found_message: 's3:// needs the headers of libcurl: install libcurl4-openssl-dev (Debian, ' +
    'Ubuntu), or libcurl-devel (Fedora, RHEL)',
)
# libcurl itself is loaded on first use. Before glibc 2.34, dlopen had a library of its own.
curl_headers = curl.partial_dependency(compile_args: true, includes: true)
dl = curl.found() and not cc.has_function('dlopen') ? [cc.find_library('dl')] : []

if not curl.found()
  lib_sources += files('absent.c')
  subdir_done()
endif

lib_sources += files(
  'address.c',
  'call.c',
  'http.c',
  'libcurl.c',
  'listing.c',
  'multipart.c',
  'pool.c',
  'profile.c',
  'refusal.c',
  'reply.c',
  'servers.c',
  'settings.c',
  'sha256.c',
  'sign.c',
  'store.c',
  'xml.c',
)
