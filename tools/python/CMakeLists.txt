# The extension holds its own copy of the library, so a wheel needs no libstepjit.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

file(GLOB sources CONFIGURE_DEPENDS extension/*.c)
python_add_library(stepjit_python MODULE WITH_SOABI ${sources})
set_target_properties(stepjit_python PROPERTIES OUTPUT_NAME _native C_VISIBILITY_PRESET hidden
    INSTALL_RPATH_USE_LINK_PATH ON)
target_link_libraries(stepjit_python PRIVATE stepjit_objects)
install(TARGETS stepjit_python DESTINATION stepjit COMPONENT python)
