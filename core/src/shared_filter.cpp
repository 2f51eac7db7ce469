#include "core/src/shared_filter.hpp"

#include <algorithm>

#include "core/src/locks.hpp"
#include "core/src/registry.hpp"
#include "core/src/status.hpp"

using namespace kernels;
using namespace kernels::core;

void core::merge(FilterCopies& copies, const FilterCopies& more) {
  for (const auto& copy : more) {
    if (std::ranges::find(copies, copy) == copies.end()) copies.push_back(copy);
  }
}

size_t core::total_bytes(const FilterCopies& copies) {
  size_t bytes = 0;
  for (const auto& copy : copies) bytes += copy->bytes();
  return bytes;
}

KernelsSharedFilter::KernelsSharedFilter(const DLTensor& filter)
    : value_(ops::read_tensor(filter, "the filter")),
      device_(filter.device),
      buffer_{filter.data, filter.byte_offset} {
  if (filter.data == nullptr && !value_.empty()) refuse("a constant filter needs its data, but that is null");
}

void KernelsSharedFilter::check_is_for(const DLTensor& filter, const char* name) const {
  const KernelsBuffer given{filter.data, filter.byte_offset};
  const bool same_place = same_device(device_, kHost)
                              ? kernels_address(given) == kernels_address(buffer_)
                              : given.data == buffer_.data && given.byte_offset == buffer_.byte_offset;
  if (!same_place || !same_device(filter.device, device_) ||
      !ops::read_tensor(filter, name).has_form_of(value_)) {
    refuse(name, " is not the tensor that shared_filter was made for, ", value_.dtype, value_.shape,
           "; planning needs that one, with its data");
  }
}

KernelsSharedFilter::Copy KernelsSharedFilter::find_or_make(const std::string& form,
                                                            const std::function<Copy()>& make) {
  const auto find_or_keep = [&](const Copy& made) {
    const std::lock_guard lock(locks().cache);
    std::weak_ptr<const Block>& known = forms_[form];
    if (Copy found = known.lock()) return found;
    known = made;
    return made;
  };
  const Copy found = find_or_keep(nullptr);
  return found ? found : find_or_keep(make());
}

void KernelsSharedFilter::retain(const FilterCopies& copies) {
  const std::lock_guard lock(locks().cache);
  merge(retained_, copies);
}

size_t KernelsSharedFilter::bytes() const {
  const std::lock_guard lock(locks().cache);
  return total_bytes(retained_);
}

std::pair<std::string, KernelsSharedFilter::Copy> KernelsSharedFilter::sole_copy() const {
  const std::lock_guard lock(locks().cache);
  for (const auto& [form, copy] : forms_) {
    if (retained_.size() == 1 && copy.lock() == retained_[0]) return {form, retained_[0]};
  }
  return {};
}

KernelsStatus kernels_shared_filter_create(const DLTensor* filter, KernelsSharedFilter** shared) {
  return api([&] {
    required(shared, "the place for the shared filter");
    *shared = new KernelsSharedFilter(required(filter, "the filter"));
  });
}

void kernels_shared_filter_destroy(KernelsSharedFilter* shared) { delete shared; }

size_t kernels_shared_filter_bytes(const KernelsSharedFilter* shared) {
  return shared == nullptr ? 0 : shared->bytes();
}
