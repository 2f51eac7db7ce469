// cuDNN, which is opened when it is first needed, so that the plugin loads without it.
#pragma once

#include <cudnn_graph.h>

#include <string>

namespace kernels::gpu::cudnn {

struct Library {
  std::string description;  // its version and file
  decltype(&cudnnGetErrorString) status_text;
  decltype(&cudnnGetLastErrorString) last_error;
  decltype(&cudnnCreate) create_handle;
  decltype(&cudnnSetStream) set_stream;
  decltype(&cudnnBackendCreateDescriptor) create;
  decltype(&cudnnBackendDestroyDescriptor) destroy;
  decltype(&cudnnBackendSetAttribute) set;
  decltype(&cudnnBackendGetAttribute) get;
  decltype(&cudnnBackendFinalize) finalize;
  decltype(&cudnnBackendExecute) execute;
};

// Throws KERNELS_DECLINED, with the reason, unless cuDNN is there, whole and recent enough.
const Library& library();

// Its description, or that reason.
std::string describe_library();

// Whether cuDNN may still be called. Not so in a forked child, nor once exit has begun to take it down.
bool is_alive() noexcept;

// Throws unless the status is success: KERNELS_DECLINED for "not supported", and KERNELS_OUT_OF_MEMORY for
// that.
void check(cudnnStatus_t status, const char* action);

}  // namespace kernels::gpu::cudnn
