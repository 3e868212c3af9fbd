# `cmake --install`, the files that find_package and pkg-config read, and a .deb through CPack.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/stepjit)
set_target_properties(stepjit PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS stepjit EXPORT stepjit INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS stepjit_static)
install(DIRECTORY include/stepjit TYPE INCLUDE)
install(FILES LICENSE README.md TYPE DOC)
if(STEPJIT_TOOLS)
    set_target_properties(stepjit_cli PROPERTIES EXPORT_NAME cli INSTALL_RPATH_USE_LINK_PATH ON)
    install(TARGETS stepjit_cli EXPORT stepjit)
endif()

install(EXPORT stepjit NAMESPACE stepjit:: FILE stepjitTargets.cmake DESTINATION ${package_directory})
write_basic_package_version_file(stepjitConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/stepjitConfig.cmake cmake/AddStep.cmake ${PROJECT_BINARY_DIR}/stepjitConfigVersion.cmake
    DESTINATION ${package_directory})

# Paths are relative to the file itself, so it is right under any prefix.
file(RELATIVE_PATH up_to_prefix /${CMAKE_INSTALL_LIBDIR}/pkgconfig /)
list(JOIN STEPJIT_LLVM_LIBRARIES " " llvm_libraries)
configure_file(cmake/stepjit.pc.in stepjit.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/stepjit.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The stepjit authors")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
include(CPack)
