# The Python package. scikit-build-core installs the component "python"; the target python_package lays the same files
# out in the build folder's python/, for the tests.
option(EVTC_PYTHON "Build the Python package, which needs Python's headers" OFF)
if(NOT EVTC_PYTHON)
    return()
endif()
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

file(GLOB extension_sources CONFIGURE_DEPENDS python/extension/*.c)
add_library(python_extension MODULE ${extension_sources})
target_include_directories(python_extension SYSTEM PRIVATE ${Python_INCLUDE_DIRS})
target_compile_definitions(python_extension PRIVATE Py_LIMITED_API=0x030A0000 _GNU_SOURCE)
target_link_libraries(python_extension PRIVATE evtc_static)
target_link_options(python_extension PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(python_extension PROPERTIES PREFIX "" OUTPUT_NAME _core SUFFIX .abi3.so)

# NVRTC's wheels, for CUDA 13 and 12, lie beside the package. The dynamic loader is evtc's last resort for finding it.
set(nvrtc_folders nvidia/cu13/lib nvidia/cuda_nvrtc/lib)
list(TRANSFORM nvrtc_folders PREPEND "$ORIGIN/../")
set_target_properties(python_extension PROPERTIES INSTALL_RPATH "${nvrtc_folders}")
if(SKBUILD)
    set_target_properties(evtc_cli PROPERTIES INSTALL_RPATH "${nvrtc_folders}")
endif()

install(TARGETS python_extension evtc_cli DESTINATION evtc COMPONENT python EXCLUDE_FROM_ALL)
install(DIRECTORY python/evtc DESTINATION . COMPONENT python EXCLUDE_FROM_ALL PATTERN __pycache__ EXCLUDE)
add_custom_target(python_package ALL
                  COMMAND "${CMAKE_COMMAND}" -E rm -rf python
                  COMMAND "${CMAKE_COMMAND}" --install . --component python --prefix python
                  VERBATIM)
add_dependencies(python_package python_extension evtc_cli)
