pkg_check_modules(CRITERION REQUIRED IMPORTED_TARGET criterion)

# One Criterion program for each folder that holds *_test.c files. All may use the helpers in harness/.
file(GLOB harness_sources CONFIGURE_DEPENDS harness/*.c)
add_library(test_harness STATIC ${harness_sources})
target_include_directories(test_harness PUBLIC .)
target_link_libraries(test_harness PUBLIC evtc_internal PkgConfig::CRITERION)

file(GLOB folders CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" */*_test.c)
list(TRANSFORM folders REPLACE "/.*" "")
list(REMOVE_DUPLICATES folders)
foreach(folder IN LISTS folders)
    file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.c)
    add_executable(${folder}_test ${sources})
    target_link_libraries(${folder}_test PRIVATE test_harness)
    add_test(NAME ${folder} COMMAND ${folder}_test "--xml=${CMAKE_CURRENT_BINARY_DIR}/${folder}.xml"
             WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
    # Leaks are found after a test has passed, and Criterion does not count them.
    set_tests_properties(${folder} PROPERTIES FAIL_REGULAR_EXPRESSION "ERROR: LeakSanitizer")
endforeach()
add_subdirectory(runtime/mock_driver)
target_link_libraries(export_test PRIVATE exported_kernels)
add_test(NAME exported_example COMMAND examples_exported)
set_tests_properties(exported_example PROPERTIES SKIP_RETURN_CODE 3)

foreach(name IN ITEMS old_caller after_old_export)
    add_executable(${name} compatibility/${name}.c)
    target_link_libraries(${name} PRIVATE evtc_shared)
    add_test(NAME ${name} COMMAND ${name})
endforeach()
target_include_directories(old_caller BEFORE PRIVATE compatibility/0.1)

function(add_exports_test library symbol_table)
    add_test(NAME ${library}_exports
             COMMAND "${CMAKE_COMMAND}" "-DLIBRARY=$<TARGET_FILE:${library}>" "-DTABLE=${symbol_table}" "-DNM=${CMAKE_NM}"
                     "-DHEADER=${PROJECT_SOURCE_DIR}/include/evtc.h" -P "${CMAKE_CURRENT_SOURCE_DIR}/exports.cmake")
endfunction()
add_exports_test(evtc_shared --dynamic)
add_exports_test(evtc_static --extern-only)

if(EVTC_SANITIZE)
    add_test(NAME sanitizer_options COMMAND evtc_cli --version)
    set_tests_properties(sanitizer_options PROPERTIES
                         ENVIRONMENT ASAN_OPTIONS=help=1
                         PASS_REGULAR_EXPRESSION "intercept_tls_get_addr\n[^\n]*Current Value: false")
else() # a user's program would lack the sanitizers' libraries
    add_test(NAME install
             COMMAND "${CMAKE_COMMAND}" "-DBUILD=${PROJECT_BINARY_DIR}" "-DCC=${CMAKE_C_COMPILER}"
                     "-DVERSION=${PROJECT_VERSION}" "-DLIBDIR=${CMAKE_INSTALL_LIBDIR}"
                     -P "${CMAKE_CURRENT_SOURCE_DIR}/install/check.cmake")
endif()

add_test(NAME example COMMAND examples_relu_residual)
set_tests_properties(example PROPERTIES PASS_REGULAR_EXPRESSION "starts 11.5 7.5 3.5\n(GPU: 0 of|no GPU)"
                                        FAIL_REGULAR_EXPRESSION "ERROR: LeakSanitizer")
