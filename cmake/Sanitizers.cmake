option(EVTC_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

if(EVTC_SANITIZE)
    add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
    add_link_options(-fsanitize=address,undefined)

    add_library(sanitizer_options INTERFACE)
    set(is_program "$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>")
    target_sources(sanitizer_options INTERFACE "$<${is_program}:${PROJECT_SOURCE_DIR}/tests/sanitizer_options.c>")
    link_libraries($<BUILD_INTERFACE:sanitizer_options>)
endif()
