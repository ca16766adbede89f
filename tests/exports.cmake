# Fails unless the symbols that LIBRARY defines are exactly the functions that HEADER declares.
file(STRINGS "${HEADER}" declared REGEX "^EVT_API ")
list(FILTER declared INCLUDE REGEX "^EVT_API ")
list(TRANSFORM declared REPLACE "^[^(]*[ *](evt_[a-z_]+)\\(.*" "\\1")
list(SORT declared)

execute_process(COMMAND "${NM}" ${TABLE} --defined-only "${LIBRARY}" OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " [A-Za-z] [^\n]+" defined "${listing}")
list(TRANSFORM defined REPLACE "^ . " "")
list(SORT defined)

if(NOT declared OR NOT defined STREQUAL declared)
    message(FATAL_ERROR "${LIBRARY} exports\n  ${defined}\nbut the header declares\n  ${declared}")
endif()
