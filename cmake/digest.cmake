# Hashes source files into the library. This file defines the function, and is the script that it runs.

# Defines tilemul::<part>::source_digest(), which changes whenever a file that matches a pattern does.
function(tilemul_digest part)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS ${ARGN})
  set(output ${CMAKE_CURRENT_BINARY_DIR}/source_digest.cpp)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -DPART=${part} "-DFILES=${files}" -DOUTPUT=${output} -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    DEPENDS ${files} ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    COMMENT "Hashing the ${part} source"
    VERBATIM)
  add_custom_target(tilemul_${part}_digest DEPENDS ${output})
  add_dependencies(tilemul tilemul_${part}_digest)
  target_sources(tilemul PRIVATE ${output})
endfunction()

if(CMAKE_SCRIPT_MODE_FILE)
  set(digest "")
  foreach(file IN LISTS FILES)
    file(SHA256 "${file}" own)
    string(SHA256 digest "${digest}${own}")
  endforeach()
  file(WRITE "${OUTPUT}" "#include <string_view>

namespace tilemul::${PART} {
std::string_view source_digest() { return \"${digest}\"; }
}
")
endif()
