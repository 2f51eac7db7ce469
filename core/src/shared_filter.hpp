// The copies of a constant filter, in the forms that kernels want it in.
#pragma once

#include <functional>
#include <map>

#include "core/src/context.hpp"

namespace kernels::core {

// One copy. It is freed with the last plan or KernelsSharedFilter that holds it. The filter may have been
// written on any stream, and plans may run on any, so making and freeing a copy both wait for the device.
class FilterCopy {
 public:
  // `fill` writes the copy, on the default stream.
  FilterCopy(std::shared_ptr<Context> owner, const Backend& backend, DLDevice device, size_t bytes,
             const std::function<void(void*)>& fill);
  ~FilterCopy();
  FilterCopy(const FilterCopy&) = delete;
  FilterCopy& operator=(const FilterCopy&) = delete;

  void* data() const { return memory_.data(); }
  size_t bytes() const { return bytes_; }

 private:
  std::shared_ptr<Context> context_;
  const Backend& backend_;
  DLDevice device_;
  Allocation memory_;
  size_t bytes_;
};

using FilterCopies = std::vector<std::shared_ptr<const FilterCopy>>;

// Adds those of `more` that it lacks.
void merge(FilterCopies& copies, const FilterCopies& more);
size_t total_bytes(const FilterCopies& copies);

}  // namespace kernels::core

// A plan under `constant_filter` has one of its own while it is made.
struct KernelsSharedFilter {
 public:
  explicit KernelsSharedFilter(const DLTensor& filter);

  // Refuses a tensor that is not the one that this was made for.
  void check_is_for(const DLTensor& filter, const char* name) const;

  using Copy = std::shared_ptr<const kernels::core::FilterCopy>;
  // The copy of this form, from `make` if there is none. No lock is held meanwhile, since packing may run on
  // a pool that is planning too; of two copies made at once, one is dropped.
  Copy find_or_make(const std::string& form, const std::function<Copy()>& make);

  // Keeps a plan's copies for the plans to come. Those that only served in planning are let go.
  void retain(const kernels::core::FilterCopies& copies);
  size_t bytes() const;

 private:
  kernels::ops::Value value_;
  DLDevice device_;
  KernelsBuffer buffer_;
  // These two are under the cache lock.
  std::map<std::string, std::weak_ptr<const kernels::core::FilterCopy>> forms_;
  kernels::core::FilterCopies retained_;
};
