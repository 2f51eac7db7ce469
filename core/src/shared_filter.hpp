// The copies of a constant filter, in the forms that kernels want it in.
#pragma once

#include <map>

#include "core/src/context.hpp"

namespace kernels::core {

// Why a kernel is passed over when a filter has a sole keeper.
inline constexpr const char* kOnlyPacked = "the filter is kept only in another form";

// Each copy is freed with the last plan or KernelsSharedFilter that holds it.
using FilterCopies = std::vector<std::shared_ptr<const Block>>;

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

  using Copy = std::shared_ptr<const kernels::core::Block>;
  // The copy of this form, from `make` if there is none. No lock is held meanwhile, since packing may run on
  // a pool that is planning too; of two copies made at once, one is dropped.
  Copy find_or_make(const std::string& form, const std::function<Copy()>& make);

  // Keeps a plan's copies for the plans to come. Those that only served in planning are let go.
  void retain(const kernels::core::FilterCopies& copies);
  size_t bytes() const;
  // The name and the memory of the only copy that is kept. The memory is null if there are none or several.
  std::pair<std::string, Copy> sole_copy() const;

  // If not null, the original is gone, and this plugin has promised that its copies serve every call. See
  // KERNELS_KEEPS_FILTER_FOR_ALL_SIZES.
  const char* sole_keeper = nullptr;

 private:
  kernels::ops::Value value_;
  DLDevice device_;
  KernelsBuffer buffer_;
  // These two are under the cache lock.
  std::map<std::string, std::weak_ptr<const kernels::core::Block>> forms_;
  kernels::core::FilterCopies retained_;
};
