target_sources(tilemul PRIVATE cache.cpp disk_store.cpp sha256.cpp)
