target_sources(tilemul PRIVATE assembler.cpp expression.cpp lowering.cpp presets.cpp text.cpp)
