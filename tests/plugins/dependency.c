/* A library that is no plugin. */
#include <kernels/types.h>

KERNELS_EXPORT int dependency(void) { return 0; }
