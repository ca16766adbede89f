# Jansson's archive is preferred, so that the program also runs on machines without the library.
find_path(JANSSON_INCLUDE_DIR jansson.h REQUIRED)
find_library(JANSSON_LIBRARY NAMES libjansson.a jansson REQUIRED)

file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.c)
add_executable(evtc_cli ${cli_sources})
set_target_properties(evtc_cli PROPERTIES OUTPUT_NAME evtc)
target_include_directories(evtc_cli SYSTEM PRIVATE "${JANSSON_INCLUDE_DIR}")
target_link_libraries(evtc_cli PRIVATE evtc_internal "${JANSSON_LIBRARY}")
