cmake_minimum_required(VERSION 3.21)
project(evtc VERSION 0.2.0 LANGUAGES C)

option(EVTC_TESTS "Build the tests, which need Criterion" OFF)
option(EVTC_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# Without -ffp-contract=off the interpreter's results would depend on the host's instruction set.
add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion -Wstrict-prototypes
                    -Wno-missing-field-initializers -ffp-contract=off $<$<BOOL:${EVTC_WERROR}>:-Werror>)
include(cmake/Sanitizers.cmake)

include(cmake/Embed.cmake)
include(cmake/Grammar.cmake)
find_package(OpenMP REQUIRED)
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

# Everything but the command line and its files. The command and the tests link this; users link evtc, which exports evtc.h.
file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)
list(FILTER library_sources EXCLUDE REGEX "/src/(archive|cli)/[^/]*$")
add_library(evtc_objects OBJECT ${library_sources})
target_include_directories(evtc_objects PUBLIC include src "${PROJECT_BINARY_DIR}/generated")
target_include_directories(evtc_objects SYSTEM PUBLIC "${XXHASH_INCLUDE_DIR}")
target_compile_definitions(evtc_objects PUBLIC _GNU_SOURCE XXH_INLINE_ALL EVTC_VERSION="${PROJECT_VERSION}")
target_link_libraries(evtc_objects PUBLIC OpenMP::OpenMP_C Threads::Threads m ${CMAKE_DL_LIBS})
evtc_embed(evtc_objects kernel_files kernels *.cuh)
evtc_embed(evtc_objects prelude_files src/frontend prelude.evt)
evtc_grammar(evtc_objects)
include(cmake/Simulator.cmake)
include(cmake/Export.cmake)

add_library(evtc_internal STATIC)
target_link_libraries(evtc_internal PUBLIC evtc_objects)
include(cmake/Libraries.cmake)

include(cmake/Archives.cmake)
include(cmake/CommandLine.cmake)
include(cmake/Fuzzers.cmake)
add_subdirectory(examples/exported)
if(NOT SKBUILD) # a wheel has a layout of its own
    include(cmake/Install.cmake)
endif()
include(cmake/Python.cmake)

if(EVTC_TESTS)
    enable_testing()
    add_subdirectory(tests)
endif()
