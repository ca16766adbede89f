# Without NVIDIA's headers there is no mock, and the tests that use it are skipped.
find_path(CUDA_INCLUDE_DIR cuda.h HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
if(CUDA_INCLUDE_DIR AND EXISTS "${CUDA_INCLUDE_DIR}/nvrtc.h")
    add_library(mock_driver SHARED mock.c declarations.c)
    set_target_properties(mock_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1 C_VISIBILITY_PRESET default)
    target_include_directories(mock_driver PRIVATE "${PROJECT_SOURCE_DIR}/src")
    target_include_directories(mock_driver SYSTEM PRIVATE "${CUDA_INCLUDE_DIR}")
    add_dependencies(runtime_test mock_driver)
endif()
