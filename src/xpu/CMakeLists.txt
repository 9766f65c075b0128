tilemul_embed(xpu device/*.cl device/*.h ../core/slots.h)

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
          opencl.cpp
          planner.cpp
          program.cpp
          routing.cpp
          shape.cpp)
