# libstepjit_mpi is apart from libstepjit, so that only programs that use MPI need it.
add_library(stepjit_mpi SHARED transport.c)
set_target_properties(stepjit_mpi PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${STEPJIT_SOVERSION}
    C_VISIBILITY_PRESET hidden EXPORT_NAME mpi)
target_link_options(stepjit_mpi PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
target_link_libraries(stepjit_mpi PUBLIC stepjit MPI::MPI_C PRIVATE Threads::Threads)
add_library(stepjit::mpi ALIAS stepjit_mpi)
