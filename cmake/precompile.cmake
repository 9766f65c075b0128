# Parsing the standard headers takes about half of most files' time. A compiler cache saves more, and works badly
# with precompiled headers, so they are used only without one.

# precompile_headers(<target> [<header>...]). A file with flags of its own may need SKIP_PRECOMPILE_HEADERS.
function(precompile_headers target)
  if(NOT CMAKE_CXX_COMPILER_LAUNCHER)
    target_precompile_headers(${target} PRIVATE <algorithm> <array> <atomic> <chrono> <cmath> <functional> <map> <memory>
                              <mutex> <numeric> <optional> <span> <string> <variant> <vector> ${ARGN})
  endif()
endfunction()
