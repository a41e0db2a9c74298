# Writes a header that gives each internal symbol a prefix, as ../prefix.py does for meson. Unlike
# making the symbols local, that works with every linker, and under link-time optimization.
function(_libckpt_write_prefix_header lib output)
  file(GLOB_RECURSE headers CONFIGURE_DEPENDS "${lib}/*.h")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})
  set(name "[a-z][A-Za-z0-9_]*")
  # Formatted code starts a line only with what is at file scope. A name too many does no harm.
  set(declarations
    "\n([A-Za-z_][^\n]*[ *])?${name}[(]"
    "\n[A-Z][^\n]*[a-z_*]\n +${name}[(]"
    "\nextern [^\n(]*[(][*]${name}[)]"
    "\n} ${name}=")
  set(found "")
  foreach(header IN LISTS headers)
    file(READ "${header}" text)
    # These three have a meaning in a list.
    string(REGEX REPLACE "[][]" "," text "${text}")
    string(REPLACE ";" "=" text "${text}")
    string(REGEX MATCHALL "\nextern [^({=]*=" statements "${text}")
    string(REGEX MATCHALL "[ *]${name}[,=]" variables "${statements}")
    list(APPEND found ${variables})
    foreach(declaration IN LISTS declarations)
      string(REGEX MATCHALL "${declaration}" lines "${text}")
      list(APPEND found ${lines})
    endforeach()
  endforeach()
  list(FILTER found EXCLUDE REGEX "^\n(static|typedef) ")
  list(TRANSFORM found REPLACE "^.*[\n *](${name}).$" "#define \\1 ckpt_internal_\\1")
  list(JOIN found "\n" lines)
  file(CONFIGURE OUTPUT "${output}" CONTENT "${lines}\n")
endfunction()
