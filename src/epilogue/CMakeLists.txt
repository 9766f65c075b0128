target_sources(tilemul PRIVATE assembler.cpp derivative.cpp expression.cpp lowering.cpp presets.cpp
  reverse_mode.cpp serialization.cpp text.cpp)
