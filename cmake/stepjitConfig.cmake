include(${CMAKE_CURRENT_LIST_DIR}/stepjitTargets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/AddStep.cmake)
