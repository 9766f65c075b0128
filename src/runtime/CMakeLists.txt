target_sources(tilemul PRIVATE backends.cpp explain.cpp indices.cpp list.cpp matmul.cpp plan.cpp plan_cache.cpp selection.cpp)
