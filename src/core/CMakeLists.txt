target_sources(tilemul PRIVATE
  arrays.cpp
  backend.cpp
  check_arguments.cpp
  check_encoding.cpp
  check_epilogue.cpp
  check_grouping.cpp
  check_problem.cpp
  check_types.cpp
  config/environment.cpp
  config/store.cpp
  config/table.cpp
  config/values.cpp
  describe.cpp
  describe_epilogue.cpp
  describe_operand.cpp
  describe_view.cpp
  epilogue_program.cpp
  footprint.cpp
  fork_safe_mutex.cpp
  merge.cpp
  names.cpp
  nested_steps.cpp
  pairing.cpp
  problem.cpp
  shapes.cpp
  sweep.cpp
  text.cpp
  view.cpp)
set_source_files_properties(names.cpp TARGET_DIRECTORY tilemul
  PROPERTIES COMPILE_DEFINITIONS TILEMUL_VERSION="${PROJECT_VERSION}")
