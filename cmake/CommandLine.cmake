file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.c)
add_executable(evtc_cli ${cli_sources})
set_target_properties(evtc_cli PROPERTIES OUTPUT_NAME evtc)
target_link_libraries(evtc_cli PRIVATE evtc_archives)
