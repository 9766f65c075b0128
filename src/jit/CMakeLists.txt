target_sources(tilemul PRIVATE background.cpp cache.cpp disk_store.cpp sha256.cpp verdict.cpp)
