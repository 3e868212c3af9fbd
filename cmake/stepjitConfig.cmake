# Defines stepjit::stepjit, stepjit::static, stepjit::cli and stepjit_add_step. The component `mpi` adds stepjit::mpi.
include(${CMAKE_CURRENT_LIST_DIR}/stepjitTargets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/AddStep.cmake)

if("mpi" IN_LIST stepjit_FIND_COMPONENTS AND EXISTS ${CMAKE_CURRENT_LIST_DIR}/stepjitMpiTargets.cmake)
    find_package(MPI QUIET COMPONENTS C)
    if(MPI_C_FOUND)
        include(${CMAKE_CURRENT_LIST_DIR}/stepjitMpiTargets.cmake)
        set(stepjit_mpi_FOUND TRUE)
    endif()
endif()

foreach(stepjit_component IN LISTS stepjit_FIND_COMPONENTS)
    if(stepjit_FIND_REQUIRED_${stepjit_component} AND NOT stepjit_${stepjit_component}_FOUND)
        set(stepjit_FOUND FALSE)
        set(stepjit_NOT_FOUND_MESSAGE "The component '${stepjit_component}' is missing. The only one is 'mpi', \
which needs MPI for C both here and where stepjit was built.")
    endif()
endforeach()
