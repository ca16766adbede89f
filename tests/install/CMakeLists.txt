# A user's project, which check.cmake builds against an installed evtc.
cmake_minimum_required(VERSION 3.21)
project(user LANGUAGES C)
find_package(evtc 0.2 REQUIRED)
foreach(library IN ITEMS evtc evtc_static)
    add_executable(with_${library} user.c)
    target_link_libraries(with_${library} PRIVATE evtc::${library})
endforeach()
