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
          convert/program.cpp
          bound_panel.cpp
          executable.cpp
          expansion.cpp
          kernel_store.cpp
          launch.cpp
          library_search.cpp
          nvrtc.cpp
          nvrtc_search.cpp
          offline_driver.cpp
          driver_calls.cpp
          sm80_params.cpp
          sm90_params.cpp
          system_driver.cpp
          cublaslt/library.cpp
          cublaslt/offer.cpp
          cublaslt/product.cpp
          plan/architecture.cpp
          plan/arrays.cpp
          plan/blueprint.cpp
          plan/config.cpp
          plan/cost.cpp
          plan/cost_weights.cpp
          plan/inputs.cpp
          plan/list.cpp
          plan/menu.cpp
          plan/panel.cpp
          plan/planner.cpp
          plan/printing.cpp
          plan/program.cpp
          plan/registers.cpp
          plan/sm80/blueprint.cpp
          plan/sm80/planner.cpp
          plan/stage_layout.cpp
          plan/task.cpp
          plan/work.cpp
          plan/workload.cpp
          ${embedded})
