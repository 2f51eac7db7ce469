#include "core/src/names.hpp"

#include "ops/text.hpp"

namespace kernels::core {
namespace {

template <class Value>
struct Spelling {
  Value value;
  std::string_view aliases;  // beside name_of(value), with spaces between
};

// float, int and long mean what they do in C and PyTorch. Numbers count bits, and not bytes as NumPy's do.
constexpr Spelling<DType> kDTypes[] = {
    {DType::bool_, "boolean bool_"},
    {DType::uint8, "u8 uchar"},
    {DType::int8, "i8 s8"},
    {DType::int16, "i16 s16 short"},
    {DType::int32, "i32 s32 int"},
    {DType::int64, "i64 s64 long"},
    {DType::float16, "f16 fp16 half"},
    {DType::bfloat16, "bf16 bfloat"},
    {DType::float32, "f32 fp32 float single"},
    {DType::float64, "f64 fp64 double"},
    {DType::complex64, "c64 cfloat"},
    {DType::complex128, "c128 cdouble"},
    {DType::uint16, "u16 ushort"},
    {DType::uint32, "u32 uint"},
    {DType::uint64, "u64 ulong"},
};
static_assert(std::size(kDTypes) == KERNELS_DTYPE_END - 1);

constexpr Spelling<Layout> kLayouts[] = {
    {Layout::ALL_LAYOUT, "all any"},
    {Layout::NCHW, "NCDHW NCL NCW channels_first channels-first"},
    {Layout::NHWC, "NDHWC NLC NWC channels_last channels-last channels_last_3d"},
};

template <class Value>
Value named(std::string_view name, std::span<const Spelling<Value>> table, const char* what) {
  for (const Spelling<Value>& entry : table) {
    if (ops::equal_ignoring_case(name_of(entry.value), name)) return entry.value;
  }
  std::vector<std::string> names;
  for (const Spelling<Value>& entry : table) {
    names.emplace_back(name_of(entry.value));
    for (const std::string& alias : ops::split(entry.aliases, " ")) {
      if (ops::equal_ignoring_case(alias, name)) return entry.value;
    }
  }
  ops::refuse("unknown ", what, " ", ops::quote(name), ".", ops::suggestion(name, names),
              " Known: ", ops::join(names));
}

// Frameworks print a name with their module's: torch.float32.
std::string_view without_module(std::string_view name) {
  for (const std::string_view module : {"torch.", "paddle.", "numpy.", "np."}) {
    if (name.starts_with(module)) return name.substr(module.size());
  }
  return name;
}

}  // namespace

DType dtype_named(std::string_view name) { return named<DType>(without_module(name), kDTypes, "dtype"); }
Layout layout_named(std::string_view name) { return named<Layout>(without_module(name), kLayouts, "layout"); }

}  // namespace kernels::core
