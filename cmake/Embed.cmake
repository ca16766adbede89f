# evtc_embed(TARGET SYMBOL FOLDER PATTERN...) compiles the matching files under FOLDER into TARGET, as the table
# `const EmbeddedFile SYMBOL[]`. This file is also the script that writes the table.
if(CMAKE_SCRIPT_MODE_FILE)
    set(arrays "")
    set(rows "")
    string(REPLACE "," ";" paths "${PATHS}")
    foreach(path IN LISTS paths)
        string(MAKE_C_IDENTIFIER "file_${path}" array)
        file(READ "${FOLDER}/${path}" bytes HEX)
        string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
        string(APPEND arrays "static const unsigned char ${array}[] = {${bytes}0};\n")
        string(APPEND rows "    {\"${path}\", (const char *)${array}, sizeof ${array} - 1},\n")
    endforeach()
    file(WRITE "${OUTPUT}" "#include \"support/embedded.h\"\n${arrays}const EmbeddedFile ${SYMBOL}[] = {\n${rows}    {0},\n};\n")
    return()
endif()

function(evtc_embed target symbol folder)
    set(folder "${PROJECT_SOURCE_DIR}/${folder}")
    list(TRANSFORM ARGN PREPEND "${folder}/" OUTPUT_VARIABLE patterns)
    file(GLOB_RECURSE paths CONFIGURE_DEPENDS RELATIVE "${folder}" ${patterns})
    list(TRANSFORM paths PREPEND "${folder}/" OUTPUT_VARIABLE files)
    list(JOIN paths "," paths)
    set(output "${PROJECT_BINARY_DIR}/generated/${symbol}.c")
    add_custom_command(
        OUTPUT "${output}"
        COMMAND "${CMAKE_COMMAND}" "-DSYMBOL=${symbol}" "-DFOLDER=${folder}" "-DPATHS=${paths}" "-DOUTPUT=${output}"
                -P "${CMAKE_CURRENT_FUNCTION_LIST_FILE}"
        DEPENDS ${files} "${CMAKE_CURRENT_FUNCTION_LIST_FILE}"
        VERBATIM)
    target_sources(${target} PRIVATE "${output}")
endfunction()
