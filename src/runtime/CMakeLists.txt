target_sources(tilemul PRIVATE backends.cpp explain.cpp matmul.cpp plan.cpp plan_cache.cpp selection.cpp)
