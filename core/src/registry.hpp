// One state of a runtime's ops, backends and kernels. It never changes: loading a plugin makes the next one,
// so lookups need no lock.
#pragma once

#include <map>

#include "core/src/plugin.hpp"

namespace kernels::core {

using ops::type_of;

// Managed memory is its CUDA device's, pinned memory is the host's, and the host has no numbers.
inline DLDevice normalized(const DLDevice& device) {
  if (type_of(device) == kDLCUDAManaged) return {kDLCUDA, device.device_id};
  return type_of(device) == kDLCPU || type_of(device) == kDLCUDAHost ? kHost : device;
}
inline bool same_device(const DLDevice& a, const DLDevice& b) {
  return type_of(normalized(a)) == type_of(normalized(b)) &&
         normalized(a).device_id == normalized(b).device_id;
}

class Registry {
 public:
  struct Entry {
    const Backend* backend;
    const Registration* kernel;
  };
  struct OpEntry {
    const ops::Op* op;
    std::vector<Entry> kernels;
    std::vector<Entry> kernels_of_parts = {};  // of a fused pass
  };

  Registry();  // the built-in ops

  // A copy with all of the plugin in it. Refuses one that does not fit what is there.
  Registry with(const Plugin& plugin) const;

  // Unique in the process.
  uint64_t id() const { return id_; }
  const std::map<std::string_view, OpEntry>& ops() const { return ops_; }
  const std::vector<const Backend*>& backends() const { return backends_; }

  // These throw KERNELS_NOT_FOUND, with what there is instead.
  const ops::Op& op(std::string_view name) const;
  const Backend& backend(const char* name) const;
  const Backend& backend_for(const DLDevice& device) const;
  // These give null instead.
  const Backend* find_backend(const char* name) const;
  const Backend* find_backend_for(const DLDevice& device) const;

  // None for an op that is not listed, or whose name a plugin has taken. Only graphs call those.
  const std::vector<Entry>& kernels(const ops::Op& op) const;
  // Those of all that it may be lowered to.
  std::vector<Entry> kernels_of_parts(const ops::Op& op) const;
  // The op and every pass that it may be lowered to, directly or not.
  std::vector<const ops::Op*> with_parts(const ops::Op& op) const;
  // What the op has by its own kernels or by lowering. A null backend means any.
  DTypeSet dtypes(const ops::Op& op, const Backend* backend, Layout layout) const;
  // Throws KERNELS_NOT_FOUND unless `dtypes` has this one, or for DType::any, some.
  void require_kernel(const ops::Op& op, const Backend* backend, Layout layout, DType dtype) const;

 private:
  void check_parts(const ops::Op& op) const;
  void add(const Backend& backend);
  void add(const Registration& kernel);

  uint64_t id_;
  std::map<std::string_view, OpEntry> ops_;
  std::vector<const Backend*> backends_;  // by name
};

}  // namespace kernels::core
