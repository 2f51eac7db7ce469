// Building blocks of error messages.
#pragma once

#include <bit>
#include <concepts>
#include <kernels/types.hpp>
#include <span>
#include <string_view>

namespace kernels::ops {

// Read as an integer: DLPack's enum cannot hold every value that a caller or a plugin may store there.
inline int32_t type_of(const DLDevice& device) { return std::bit_cast<std::array<int32_t, 2>>(device)[0]; }

void append(std::string& out, std::string_view text);
void append(std::string& out, std::span<const int64_t> list);  // "[1,2,3]"
void append(std::string& out, DType dtype);
void append(std::string& out, DTypeSet dtypes);
void append(std::string& out, DLDevice device);
void append(std::string& out, double number);
template <std::integral T>
void append(std::string& out, T number) {
  out += std::to_string(number);
}

template <class... Parts>
std::string cat(const Parts&... parts) {
  std::string out;
  (append(out, parts), ...);
  return out;
}

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(KernelsStatus status, const Parts&... parts) {
  throw Error(status, cat(parts...));
}

// Throws KERNELS_INVALID_ARGUMENT.
template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  fail(KERNELS_INVALID_ARGUMENT, parts...);
}

// Text from outside, safe for one line of a message or log: control characters are escaped.
std::string escaped(std::string_view text);
// The same in quotes, and cut short if it is long.
std::string quote(std::string_view text);

std::string join(const std::vector<std::string>& items, std::string_view separator = ", ");
// The pieces that are not empty, between any of the separators.
std::vector<std::string> split(std::string_view text, std::string_view separators);
std::string lowered(std::string_view text);
bool equal_ignoring_case(std::string_view a, std::string_view b);
// The insertions, deletions, changes and swaps of neighbours that turn one into the other, in any letter
// case.
size_t edit_distance(std::string_view a, std::string_view b);
// ` Did you mean "x"?` if one of `known` is close to `typed`, or nothing.
std::string suggestion(std::string_view typed, const std::vector<std::string>& known);

}  // namespace kernels::ops
