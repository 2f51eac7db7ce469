/* Options for every program that runs under a sanitizer. ASAN_OPTIONS and TSAN_OPTIONS add to them.
 *
 * A plugin's thread-local variables come from malloc. When that block happens to start 16 bytes into a page,
 * the runtimes of GCC 12 and Clang 14 take the bytes before it for a header of glibc 2.19, and the leak check
 * at exit crashes (https://github.com/google/sanitizers/issues/1322). They need not track these blocks: they
 * see them as heap memory, and the leak check scans all that the dynamic linker allocates. */
static const char options[] = "intercept_tls_get_addr=0";

__attribute__((visibility("default"))) const char* __asan_default_options(void) { return options; }

__attribute__((visibility("default"))) const char* __tsan_default_options(void) { return options; }
