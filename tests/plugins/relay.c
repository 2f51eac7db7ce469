/* A plugin with whatever table a test puts into it. Each copy of the file is a plugin of its own. */
#include <kernels/plugin.h>

KERNELS_EXPORT const KernelsPlugin* relayed_table;

const KernelsPlugin* kernels_plugin(void) { return relayed_table; }
