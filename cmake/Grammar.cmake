# evtc_grammar(TARGET) compiles the parser that Lemon writes from grammar/evtc.y into TARGET. A conflict fails the build.
find_program(LEMON_EXECUTABLE lemon REQUIRED)
get_filename_component(lemon_folder "${LEMON_EXECUTABLE}" DIRECTORY)
find_file(LEMON_TEMPLATE lempar.c HINTS "${lemon_folder}/../share/lemon" "${lemon_folder}" REQUIRED)

function(evtc_grammar target)
    set(grammar "${PROJECT_SOURCE_DIR}/grammar/evtc.y")
    set(folder "${PROJECT_BINARY_DIR}/generated/grammar")
    add_custom_command(
        OUTPUT "${folder}/evtc.c" "${folder}/evtc.h"
        COMMAND "${CMAKE_COMMAND}" -E make_directory "${folder}"
        COMMAND "${LEMON_EXECUTABLE}" -q "-T${LEMON_TEMPLATE}" "-d${folder}" "${grammar}"
        COMMAND "${CMAKE_COMMAND}" -E touch "${folder}/evtc.h" # Lemon leaves an unchanged header looking stale
        DEPENDS "${grammar}"
        VERBATIM)
    target_sources(${target} PRIVATE "${folder}/evtc.c" "${folder}/evtc.h")
    set_source_files_properties("${folder}/evtc.c" PROPERTIES COMPILE_OPTIONS -w)
endfunction()
