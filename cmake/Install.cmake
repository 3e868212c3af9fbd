# `cmake --install`, the files that find_package and pkg-config read, and a .deb through CPack.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/stepjit)

# Paths are relative to the file itself, so it is right under any prefix.
function(stepjit_install_pkg_config name)
    set(folder ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
    file(RELATIVE_PATH to_includes ${folder} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
    list(JOIN STEPJIT_LLVM_LIBRARIES " " llvm_libraries)
    list(JOIN OpenMP_C_LIBRARIES " " openmp_libraries)
    configure_file(cmake/${name}.pc.in ${name}.pc @ONLY)
    install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

set_target_properties(stepjit stepjit_cli PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS stepjit stepjit_static stepjit_cli EXPORT stepjit INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT stepjit NAMESPACE stepjit:: FILE stepjitTargets.cmake DESTINATION ${package_directory})
install(DIRECTORY include/stepjit TYPE INCLUDE)
install(FILES LICENSE README.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)
stepjit_install_pkg_config(stepjit)

if(TARGET stepjit_mpi)
    set_target_properties(stepjit_mpi PROPERTIES INSTALL_RPATH $ORIGIN INSTALL_RPATH_USE_LINK_PATH ON)
    install(TARGETS stepjit_mpi EXPORT stepjit_mpi)
    install(EXPORT stepjit_mpi NAMESPACE stepjit:: FILE stepjitMpiTargets.cmake DESTINATION ${package_directory})
    stepjit_install_pkg_config(stepjit-mpi)
endif()

write_basic_package_version_file(stepjitConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/stepjitConfig.cmake cmake/AddStep.cmake ${PROJECT_BINARY_DIR}/stepjitConfigVersion.cmake
    DESTINATION ${package_directory})

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The stepjit authors")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
include(CPack)
