file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(stepjit_cli ${sources})
# Inside another project, it is built only if stepjit_add_step needs it.
set_target_properties(stepjit_cli PROPERTIES OUTPUT_NAME stepjit EXPORT_NAME cli
    EXCLUDE_FROM_ALL $<NOT:$<BOOL:${PROJECT_IS_TOP_LEVEL}>>)
target_link_libraries(stepjit_cli PRIVATE stepjit_objects)
add_executable(stepjit::cli ALIAS stepjit_cli)
