# libevtc.so and libevtc.a. Both show the functions of evtc.h and nothing else.
add_library(evtc_shared SHARED)
target_link_libraries(evtc_shared PRIVATE evtc_objects)
# OpenMP's threads outlive any call, so the library must stay mapped.
target_link_options(evtc_shared PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map"
                    LINKER:-z,nodelete)
set_target_properties(evtc_shared PROPERTIES OUTPUT_NAME evtc VERSION ${PROJECT_VERSION}
                                             SOVERSION ${PROJECT_VERSION_MAJOR})

# Hidden names in an archive would still clash with a user's, so the objects are joined and those names made local.
set(joined_object "${PROJECT_BINARY_DIR}/generated/evtc.o")
add_custom_command(
    OUTPUT "${joined_object}"
    COMMAND "${CMAKE_LINKER}" -r -o "${joined_object}" $<TARGET_OBJECTS:evtc_objects>
    COMMAND "${CMAKE_OBJCOPY}" --wildcard --keep-global-symbol=evt_* "${joined_object}"
    DEPENDS evtc_objects $<TARGET_OBJECTS:evtc_objects>
    COMMAND_EXPAND_LISTS VERBATIM)
add_library(evtc_static STATIC "${joined_object}")
set(static_dependencies ${OpenMP_C_LIB_NAMES} pthread m ${CMAKE_DL_LIBS})
list(REMOVE_DUPLICATES static_dependencies)
target_link_libraries(evtc_static INTERFACE ${static_dependencies})
set_target_properties(evtc_static PROPERTIES OUTPUT_NAME evtc LINKER_LANGUAGE C)

foreach(library IN ITEMS evtc_shared evtc_static)
    target_include_directories(${library} INTERFACE "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
endforeach()

# Programs that know only evtc.h, as a user's would: examples/NAME.c becomes examples/NAME in the build folder.
file(GLOB client_sources CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" examples/*.c bench/*.c)
foreach(source IN LISTS client_sources)
    cmake_path(GET source STEM name)
    cmake_path(GET source PARENT_PATH folder)
    add_executable(${folder}_${name} ${source})
    target_link_libraries(${folder}_${name} PRIVATE evtc_shared m ${CMAKE_DL_LIBS})
    set_target_properties(${folder}_${name} PROPERTIES OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${folder}
                                                       BUILD_RPATH_USE_ORIGIN ON)
endforeach()
