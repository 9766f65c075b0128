# Read by find_package(tilemul). Defines the target tilemul::tilemul.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/tilemul-targets.cmake)
