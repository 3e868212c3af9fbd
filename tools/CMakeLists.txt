find_package(ZLIB REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS cli/*.c)
add_executable(stepjit_cli ${sources})
set_target_properties(stepjit_cli PROPERTIES OUTPUT_NAME stepjit)
target_link_libraries(stepjit_cli PRIVATE stepjit_objects)
