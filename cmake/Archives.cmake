# The readers of files of tensors, for the command and the fuzzers. They stay out of the library, which so needs neither
# Jansson nor zlib. Those are linked statically if they can be, so that the command runs on machines without them.
find_path(JANSSON_INCLUDE_DIR jansson.h REQUIRED)
find_library(JANSSON_LIBRARY NAMES libjansson.a jansson REQUIRED)
find_path(ZLIB_INCLUDE_DIR zlib.h REQUIRED)
find_library(ZLIB_LIBRARY NAMES libz.a z REQUIRED)

file(GLOB archive_sources CONFIGURE_DEPENDS src/archive/*.c)
add_library(evtc_archives STATIC ${archive_sources})
target_include_directories(evtc_archives SYSTEM PUBLIC "${JANSSON_INCLUDE_DIR}" PRIVATE "${ZLIB_INCLUDE_DIR}")
target_link_libraries(evtc_archives PUBLIC evtc_internal "${JANSSON_LIBRARY}" PRIVATE "${ZLIB_LIBRARY}")
