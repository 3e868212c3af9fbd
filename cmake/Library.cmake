# libstepjit, shared and static, from one set of objects. Our own programs may link the objects themselves.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/lib/*.c ${PROJECT_SOURCE_DIR}/jit/*.c)
list(FILTER sources EXCLUDE REGEX "/jit/python/") # the extension is a target of its own

add_library(stepjit_objects OBJECT ${sources})
set_target_properties(stepjit_objects PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)
target_include_directories(stepjit_objects PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_include_directories(stepjit_objects SYSTEM PRIVATE ${STEPJIT_LLVM_INCLUDE})
target_link_libraries(stepjit_objects PUBLIC ${STEPJIT_DEPENDENCIES})

# The fixed parts of exported headers are C files, which the assembler embeds: see lib/base/embed.h.
file(GLOB embedded CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/jit/aot/templates/* ${PROJECT_SOURCE_DIR}/jit/target/*/*.h
    ${PROJECT_SOURCE_DIR}/jit/runtime/launch.h ${PROJECT_SOURCE_DIR}/jit/runtime/team.h
    ${PROJECT_SOURCE_DIR}/jit/plan/shares.h)
file(GLOB embedders CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/jit/aot/templates.c ${PROJECT_SOURCE_DIR}/jit/target/*/*.c)
set_source_files_properties(${embedders} PROPERTIES
    COMPILE_DEFINITIONS PROJECT_ROOT="${PROJECT_SOURCE_DIR}" OBJECT_DEPENDS "${embedded}")

# No version breaks a program that was linked with an earlier one, so the soname never changes.
set(STEPJIT_SOVERSION 0)
add_library(stepjit SHARED $<TARGET_OBJECTS:stepjit_objects>)
set_target_properties(stepjit PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${STEPJIT_SOVERSION})
target_link_options(stepjit PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)

# An archive knows no visibility, so the objects are merged and their hidden symbols made local.
set(merged ${PROJECT_BINARY_DIR}/stepjit.o)
add_custom_command(OUTPUT ${merged} DEPENDS stepjit_objects $<TARGET_OBJECTS:stepjit_objects>
    COMMAND ${CMAKE_LINKER} -r -o ${merged} $<TARGET_OBJECTS:stepjit_objects>
    COMMAND ${CMAKE_OBJCOPY} --localize-hidden ${merged}
    COMMENT "Merging the objects of the static library" COMMAND_EXPAND_LISTS VERBATIM)
add_library(stepjit_static STATIC ${merged})
set_target_properties(stepjit_static PROPERTIES OUTPUT_NAME stepjit EXPORT_NAME static LINKER_LANGUAGE C)

target_link_libraries(stepjit PRIVATE ${STEPJIT_DEPENDENCIES})
# As files, so that a project needs none of our imported targets, nor even to have C among its languages.
target_link_libraries(stepjit_static INTERFACE ${STEPJIT_LLVM_LIBRARIES} ${XXHASH_LINK_LIBRARIES}
    ${JANSSON_LINK_LIBRARIES} ${MINIZIP_LINK_LIBRARIES} ${OpenMP_C_LIBRARIES} m)
foreach(library stepjit stepjit_static)
    target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
endforeach()
add_library(stepjit::stepjit ALIAS stepjit)
add_library(stepjit::static ALIAS stepjit_static)
