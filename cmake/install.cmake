# Installs the library, its public headers and the package that find_package(tilemul) reads.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tilemul)
install(TARGETS tilemul EXPORT tilemul-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/tilemul TYPE INCLUDE)
install(EXPORT tilemul-targets NAMESPACE tilemul:: DESTINATION ${package_folder})
write_basic_package_version_file(tilemul-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/tilemul-config.cmake ${PROJECT_BINARY_DIR}/tilemul-config-version.cmake
  DESTINATION ${package_folder})
