#include "adapters/pytorch/arguments.hpp"

namespace kernels::pytorch {

Arguments::~Arguments() {
  for (size_t i = 0; i < size(); ++i) {
    if (is_none(i)) continue;
    if (kind(i) == kTensor || kind(i) == kWrittenTensor) shim.delete_tensor_object(handle(i));
    if (kind(i) == kInts || kind(i) == kMask) shim.delete_list(list(i));
    if (kind(i) == kText) shim.delete_string(reinterpret_cast<StringHandle>(word(i)));
    if (is_optional(i)) delete reinterpret_cast<const Word*>(stack_[i]);
  }
}

View Arguments::tensor(size_t i) const {
  const View view = optional_tensor(i);
  require(static_cast<bool>(view), "an undefined tensor");
  return view;
}

std::string_view Arguments::text(size_t i) const {
  const char* letters = "";
  shim.string_c_str(reinterpret_cast<StringHandle>(word(i)), &letters);
  return letters;
}

size_t Arguments::length(size_t i) const {
  size_t count = 0;
  shim.list_size(list(i), &count);
  return count;
}

int64_t Arguments::item(size_t i, size_t position) const {
  Word value = 0;
  shim.list_get_item(list(i), position, &value);
  return static_cast<int64_t>(kind(i) == kMask ? value & 0xFFU : value);
}

Ints Arguments::ints(size_t i) const {
  Ints values;
  for (size_t position = 0, count = length(i); position < count; ++position) {
    values.push_back(item(i, position));
  }
  return values;
}

Ints Arguments::per_axis(size_t i, size_t axes) const {
  const Ints values = ints(i);
  if (values.size() == 1) return Ints::repeated(values[0], axes);
  require(values.size() == axes, "a list of the wrong length");
  return values;
}

std::array<bool, 3> Arguments::mask(size_t i) const {
  if (length(i) != 3) {  // the dispatcher raises this error when it unboxes a mask
    throw std::runtime_error("Tried to convert a List with " + std::to_string(length(i)) +
                             " elements to a fixed-size array of size 3");
  }
  return {item(i, 0) != 0, item(i, 1) != 0, item(i, 2) != 0};
}

std::array<bool, 3> Arguments::output_mask(size_t i) const {
  const std::array wanted = mask(i);
  require(wanted[0] || wanted[1] || wanted[2], "no gradient is wanted");
  return wanted;
}

}  // namespace kernels::pytorch
