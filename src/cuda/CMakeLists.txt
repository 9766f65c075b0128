file(GLOB_RECURSE device_files CONFIGURE_DEPENDS device/*.cuh ../formats/portable/*.hpp)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/device_sources.cpp)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}/src "-DFILES=${device_files}" -DOUTPUT=${embedded} -P
          ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
  DEPENDS ${device_files} embed.cmake
  COMMENT "Embedding the device source"
  VERBATIM)
add_custom_target(tilemul_device_sources DEPENDS ${embedded})
add_dependencies(tilemul tilemul_device_sources)

target_sources(
  tilemul
  PRIVATE backend.cpp
          convert/converter.cpp
          convert/plan.cpp
          kernel_store.cpp
          launch.cpp
          nvrtc.cpp
          nvrtc_search.cpp
          offline_driver.cpp
          driver_calls.cpp
          system_driver.cpp
          plan/architecture.cpp
          plan/blueprint.cpp
          plan/config.cpp
          plan/cost.cpp
          plan/menu.cpp
          plan/planner.cpp
          plan/program.cpp
          plan/task.cpp
          plan/work.cpp
          ${embedded})
