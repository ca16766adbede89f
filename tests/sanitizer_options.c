/* Linked into every sanitised program, so that these hold however it is started. ASAN_OPTIONS adds to them.
 *
 * protect_shadow_gap: the CUDA driver maps memory into that gap.
 * intercept_tls_get_addr: when a loaded library's thread-local block, such as NVRTC's, happens to start 16 bytes into a
 * page, GCC 12's runtime takes those bytes for a header that glibc no longer writes, and the leak check crashes. */
__attribute__((visibility("default"))) const char *__asan_default_options(void) {
    return "protect_shadow_gap=0:intercept_tls_get_addr=0";
}
