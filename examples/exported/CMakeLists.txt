# Two exports, and a program that links them and no evtc. Exporting needs NVRTC, so this is built only with the tests,
# or when asked for as the target examples_exported.
function(export_program name)
    add_custom_command(
        OUTPUT ${name}.c ${name}.h
        COMMAND "${CMAKE_COMMAND}" -E env "EVTC_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache" $<TARGET_FILE:evtc_cli>
                emit "${CMAKE_CURRENT_SOURCE_DIR}/${name}.evt" --dtype bf16 ${ARGN} --format c -o ${name}.c
        DEPENDS evtc_cli ${name}.evt
        VERBATIM)
endfunction()
export_program(linear --gemm 2048x1024x1024 --prepare B,bias --arch sm_86,sm_90a)
export_program(conv3x3 --conv fprop --input 8x56x56x64 --filter 64x3x3x64 --pad 1 --arch sm_90a)

add_library(exported_kernels STATIC EXCLUDE_FROM_ALL linear.c conv3x3.c)
target_include_directories(exported_kernels SYSTEM INTERFACE "${CMAKE_CURRENT_BINARY_DIR}")
target_link_libraries(exported_kernels PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

add_executable(examples_exported main.c)
target_link_libraries(examples_exported PRIVATE exported_kernels)
set_target_properties(examples_exported PROPERTIES OUTPUT_NAME exported EXCLUDE_FROM_ALL $<NOT:$<BOOL:${EVTC_TESTS}>>)
