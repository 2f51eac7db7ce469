// One call of a PHI kernel. Our ops have Paddle's names and order, so most calls run as they come; a kernel's
// `compute` only declines, or corrects, where Paddle would give another answer.
#pragma once

#include <string_view>

#include "adapters/common/call.hpp"
#include "adapters/paddle/boundary.hpp"

namespace kernels::paddle {

using adapters::attr;
using adapters::decline;
using adapters::Ints;
using adapters::is_declined;
using adapters::kAbsent;
using adapters::require;
using adapters::View;

// In the order of Element.
inline constexpr std::array kDTypes{DType::float32,  DType::float64, DType::float16,
                                    DType::bfloat16, DType::int32,   DType::int64};

class Request;

struct Kernel {
  const char* name;
  const char* signature;  // see Kind
  // Our name for each of its attributes, in order; null for one that we are not given.
  std::span<const char* const> attrs;
  void (*compute)(Request&);
  // A call whose tensors all have fewer elements stays with Paddle.
  int64_t least_elements = 0;
};

// From these sizes on we gain, on two threads and on one: where Paddle's kernel is a loop over vectors, and
// where it takes an element at a time.
inline constexpr int64_t kLeastVectorized = 1 << 15, kLeastScalar = 1 << 11;

void as_it_comes(Request& request);

inline constexpr std::array kAxis{"axis"};
inline constexpr std::array kConv2dAttrs{"strides",   "paddings", "padding_algorithm",
                                         "dilations", "groups",   "data_format"};
inline constexpr std::array kConvAttrs{"strides", "paddings",  "padding_algorithm",
                                       "groups",  "dilations", "data_format"};
inline constexpr std::array kTransposedAttrs{"strides",     "paddings",          "output_padding",
                                             "output_size", "padding_algorithm", "groups",
                                             "dilations",   "data_format"};

std::span<const Kernel> convolution_kernels();
std::span<const Kernel> elementwise_kernels();
std::span<const Kernel> sum_kernels();
std::span<const Kernel> resampling_kernels();
std::span<const Kernel> pooling_kernels();
std::span<const Kernel> copy_kernels();
std::span<const Kernel> norm_kernels();

class Request {
 public:
  Request(KernelsRuntime* runtime, bool allow_winograd, const Kernel& kernel, const Invocation& invocation);

  // Without an original there is no answer of Paddle's to match, and declining raises.
  bool has_original() const { return invocation_.has_original; }

  const Argument& argument(size_t i) const { return invocation_.arguments[i]; }

  std::array<View, 9> inputs;
  // Those that `run` or `allocate` has made. After a decline they make none.
  std::array<View, 6> outputs;

  // Those of the largest tensor that is given or wanted.
  int64_t most_elements() const { return most_elements_; }
  bool wants(size_t output) const { return wanted_[output] != nullptr; }
  void drop(size_t output) { std::tie(wanted_[output], outputs[output]) = std::pair(nullptr, View{}); }
  // The shape that Paddle has inferred.
  Ints shape_of(size_t output) const;
  const View& allocate(size_t output, DType dtype, const Ints& shape);

  const KernelsAttr& operator[](std::string_view name) const;
  Ints ints(std::string_view name) const;
  bool is(std::string_view name, std::string_view text) const { return (*this)[name].text == text; }
  // Replaces or adds an attribute.
  void set(const KernelsAttr& attribute);
  void unset(std::string_view name);

  // Runs the call as our op of this name, by default the kernel's own.
  void run(const char* op = nullptr);
  // Runs another op, without the call's attributes.
  void run(const char* op, const adapters::Views& from, const adapters::Views& to,
           adapters::AttrList attrs = {}) const;

 private:
  void add_tensor(const Argument& tensor);

  KernelsRuntime* runtime_;
  KernelsOptions options_;
  const Kernel& kernel_;
  const Invocation& invocation_;
  std::array<const Argument*, 6> wanted_{};
  std::array<KernelsAttr, 12> attrs_;
  size_t attr_count_ = 0, input_count_ = 0, output_count_ = 0;
  int64_t most_elements_ = 0;
};

}  // namespace kernels::paddle
