# The extension holds its own copy of the library, so a wheel needs no libstepjit.
option(STEPJIT_PYTHON_BUNDLE "Put LLVM inside the extension, for a wheel that travels" OFF)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

file(GLOB sources CONFIGURE_DEPENDS extension/*.c)
python_add_library(stepjit_python MODULE WITH_SOABI ${sources})
set_target_properties(stepjit_python PROPERTIES OUTPUT_NAME _native C_VISIBILITY_PRESET hidden)
# With one exported symbol, nothing inside can meet another copy of itself in the process.
target_link_options(stepjit_python PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
install(TARGETS stepjit_python DESTINATION stepjit COMPONENT python)

if(NOT STEPJIT_PYTHON_BUNDLE)
    target_link_libraries(stepjit_python PRIVATE stepjit_objects)
    set_target_properties(stepjit_python PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
    return()
endif()

# The small libraries stay shared, for auditwheel to copy in: Debian's archive of Jansson cannot go into a module.
stepjit_ask_llvm(llvm_archives --link-static --libfiles orcjit passes x86 aarch64 arm riscv webassembly)
set(others ${STEPJIT_DEPENDENCIES})
list(REMOVE_ITEM others ${STEPJIT_LLVM_LIBRARIES})
target_sources(stepjit_python PRIVATE $<TARGET_OBJECTS:stepjit_objects>)
target_include_directories(stepjit_python PRIVATE $<TARGET_PROPERTY:stepjit_objects,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(stepjit_python PRIVATE ${llvm_archives} zstd z stdc++ ${others})
target_link_options(stepjit_python PRIVATE LINKER:--gc-sections)

# Their licences ask to travel with them. Debian keeps each in its package's copyright file.
string(REGEX MATCH "^[0-9]+" llvm_major ${STEPJIT_LLVM_VERSION})
foreach(package llvm-${llvm_major}-dev libjansson-dev libminizip-dev libxxhash-dev libzstd-dev)
    install(FILES /usr/share/doc/${package}/copyright DESTINATION ${SKBUILD_METADATA_DIR}/licenses/${package}
        COMPONENT python)
endforeach()
