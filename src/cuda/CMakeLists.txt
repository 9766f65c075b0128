tilemul_embed(cuda *.cuh ../formats/host_device/*.hpp ../routing/params.hpp ../routing/tiles.hpp ../loss/params.hpp
              ../loss/exponentials.hpp ../core/format_table.hpp ../core/nf4.hpp ../../include/tilemul/enums.hpp)
tilemul_digest(cuda *.cuh *.hpp *.cpp ../formats/host_device/*.hpp ../core/format_table.hpp)

# By pattern, so that a new family's folder needs no line here.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
target_sources(tilemul PRIVATE ${sources})
