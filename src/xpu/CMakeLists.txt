tilemul_embed(xpu device/*.cl device/*.h ../core/slots.h)
tilemul_digest(xpu *.cl *.h *.hpp *.cpp)

target_sources(
  tilemul
  PRIVATE backend.cpp
          context.cpp
          engine.cpp
          epilogue.cpp
          launcher.cpp
          steps.cpp
          kernel_store.cpp
          memory.cpp
          ocloc.cpp
          opencl.cpp
          opencl_context.cpp
          planner.cpp
          program.cpp
          routing.cpp
          shape.cpp
          sycl_context.cpp
          verification.cpp)
