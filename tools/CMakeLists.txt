add_executable(tilemul_fit fit.cpp)
target_include_directories(tilemul_fit PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tilemul_fit PRIVATE tilemul)

find_package(CUDAToolkit QUIET)
if(TARGET CUDA::cublas)
  add_executable(tilemul_sweep sweep.cpp)
  target_link_libraries(tilemul_sweep PRIVATE tilemul CUDA::cudart CUDA::cublas Threads::Threads)
endif()
