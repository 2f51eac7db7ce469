/* Crashes while it is being loaded. */
#include <kernels/plugin.h>
#include <stdlib.h>

const KernelsPlugin* kernels_plugin(void) { abort(); }
