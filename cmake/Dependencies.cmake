find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS C)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET GLOBAL libxxhash)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET GLOBAL jansson)
pkg_check_modules(MINIZIP REQUIRED IMPORTED_TARGET GLOBAL minizip)

# The plain llvm-config comes last, as it is often an older one.
find_program(STEPJIT_LLVM_CONFIG NAMES llvm-config-19 llvm-config-20 llvm-config-21 llvm-config-22 llvm-config
    DOC "llvm-config of LLVM 19 or newer" REQUIRED)

function(stepjit_ask_llvm variable)
    execute_process(COMMAND ${STEPJIT_LLVM_CONFIG} ${ARGN} OUTPUT_VARIABLE answer
        OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
    separate_arguments(answer UNIX_COMMAND "${answer}")
    set(${variable} ${answer} PARENT_SCOPE)
endfunction()

stepjit_ask_llvm(STEPJIT_LLVM_VERSION --version)
if(STEPJIT_LLVM_VERSION VERSION_LESS 19)
    message(FATAL_ERROR "stepjit needs LLVM 19 or newer, but ${STEPJIT_LLVM_CONFIG} is ${STEPJIT_LLVM_VERSION}. "
        "Install llvm-19-dev, or set STEPJIT_LLVM_CONFIG.")
endif()
stepjit_ask_llvm(STEPJIT_LLVM_INCLUDE --includedir)
stepjit_ask_llvm(STEPJIT_LLVM_LIBRARIES --link-shared --libfiles)

set(STEPJIT_DEPENDENCIES ${STEPJIT_LLVM_LIBRARIES} PkgConfig::XXHASH PkgConfig::JANSSON PkgConfig::MINIZIP
    OpenMP::OpenMP_C Threads::Threads m)
