# By pattern, so that a new layer needs no line here.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
target_sources(tilemul PRIVATE ${sources})
