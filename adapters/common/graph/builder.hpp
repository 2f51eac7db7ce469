// Builds one of our graphs from some of a host's nodes. A value that none of them has computed becomes an
// input or a constant. Whatever cannot be translated throws `Refused`, with the reason.
#pragma once

#include <deque>
#include <functional>
#include <unordered_map>
#include <unordered_set>

#include "adapters/common/attempt.hpp"
#include "adapters/common/graph/number.hpp"

namespace kernels::adapters {

// A partition cannot go back to its host in a run, so this backend takes whatever the others decline.
inline constexpr const char* kLastBackend = "cpu";

// A value of our graph. Our layers have two or three spatial axes, so a signal [N, C, L] is *lifted* to an
// image by one more axis of extent 1. It stays so through the nodes that can take it, which lets them be
// fused.
struct Tensor {
  KernelsValue value = 0;
  DType dtype = DType::any;
  Extents extents = {};
  bool is_lifted = false;

  size_t rank() const { return extents.size(); }
  Number extent(size_t axis) const {
    return extents[axis] != kUnknown ? extents[axis] : Number::extent(value, axis);
  }
  Numbers shape() const;
  // Our axis for one of the host's.
  int64_t axis_for(int64_t axis) const;
  // A list with an entry for each of the host's last axes, with `filler` added for the axis that lifting
  // adds.
  template <class T>
  std::vector<T> lifted(std::vector<T> list, const std::type_identity_t<T>& filler) const {
    if (is_lifted && !list.empty()) list.insert(list.end() - kAxesAfterLifted, filler);
    return list;
  }

  static constexpr size_t kAxesAfterLifted = 1;
};

// A host's small tensor that holds the results of shape arithmetic.
struct Measure {
  Numbers numbers;
  DType dtype = DType::int64;
  bool is_scalar = false;
};

// A node's attributes, from numbers that may be known only in a run. The function may throw to refuse a size.
struct Formula {
  Numbers arguments;
  uint32_t varying_axes;  // a bit for each axis of the result whose extent unknown arguments can change
  std::function<Attrs(const Extents& arguments)> attrs;
  std::vector<KernelsValue> measured = {};
};

// What a host's node costs, roughly. An unknown batch counts as 1, a signal's length as 256, and an image as
// 512x512.
struct Work {
  double convolution_terms = 0;
  double filter_weights = 0;
  double matrix_weights = 0;
  bool multiplies_matrices = false;
  bool has_unknown_extents = false;  // besides the batch, which takes few values
  bool is_float32 = true;
};

class Builder;
using Translator = void (*)(Builder&, const HostNode&);

// A row of a host's table of ops.
struct Translation {
  std::string_view op;
  Translator translate;
};
using Translations = std::span<const Translation>;

// Null if none of the tables has the op.
Translator find_translator(std::initializer_list<Translations> tables, std::string_view op);

class Builder {
 public:
  Builder(KernelsRuntime* runtime, const HostGraph& host);

  Work translate(const HostNode& node, Translator translator);

  // ---- The host's values ----

  const HostValue& host_value(ValueId value) const;
  // Null for an input or a constant.
  const HostNode* writer(ValueId value) const;
  // Whether a node that was translated here has computed it.
  bool is_computed(ValueId value) const;
  // With the host's axes. `likely` describes an input whose rank the host does not know.
  Numbers shape(ValueId value, const Facts* likely = nullptr);
  size_t rank(ValueId value) { return shape(value).size(); }

  // A tensor of any dtype, with the host's axes. An absent value gives an absent tensor.
  Tensor any_tensor(ValueId value);
  // The same, for the floats that we compute with.
  Tensor tensor(ValueId value);
  // Lifted, if it has rank 3.
  Tensor image(ValueId value);
  // Lifted if it was computed so.
  Tensor either(ValueId value);
  // Operands that are broadcast or joined: all lifted if one is and none has more axes, and otherwise none.
  std::vector<Tensor> alike(std::span<const ValueId> values);

  // Whether it is a constant with few elements, or the result of shape arithmetic.
  bool is_measure(ValueId value) const;
  Measure measure(ValueId value);
  // The numbers of a measure, and none for an absent value.
  Numbers numbers(ValueId value) { return value == kNoValue ? Numbers() : measure(value).numbers; }
  // The value of a constant with one element.
  std::optional<double> scalar(ValueId value) const;

  void set(ValueId value, const Tensor& tensor);
  void set(ValueId value, Measure measure);
  // What is known of a value that was set.
  Facts facts(ValueId value) const;

  // ---- Our nodes. A result of rank 4 is lifted if the first input is. ----

  Tensor call(const char* op, const std::vector<Tensor>& inputs, const Attrs& attrs = {});
  Tensor call(const char* op, const std::vector<Tensor>& inputs, Formula formula);
  std::vector<Tensor> call_all(const char* op, const std::vector<Tensor>& inputs, Formula formula);
  // One number may be -1. The result is not lifted.
  Tensor reshape(const Tensor& x, const Numbers& shape);
  // An empty tensor whose axes after the first have a value's extents, by which a run can tell them.
  Tensor gauge(KernelsValue value);

  // ---- What has been built. A model needs the formulas for as long as it lives. ----

  // Each number of a measure that comes from outside is an input of its own: an empty tensor, whose second
  // extent less its third is that number.
  struct Input {
    ValueId value;
    std::optional<size_t> element = {};
  };

  KernelsGraph* graph() const { return graph_.get(); }
  const std::vector<Input>& inputs() const { return inputs_; }
  size_t nodes() const { return nodes_; }
  std::shared_ptr<const void> formulas() const { return formulas_; }

 private:
  struct Forms {
    Tensor first, other;  // as it was computed, and lifted or lowered from that
    std::optional<Measure> measure;
    bool is_computed = false;
  };

  Tensor describe(KernelsValue value) const;
  Tensor input(ValueId value, DType dtype, const Extents& extents, std::optional<size_t> element = {});
  Tensor constant(DType dtype, const Extents& extents, const void* data);
  const Tensor& first_form(ValueId value, const Facts* likely = nullptr);
  Tensor form(ValueId value, bool is_lifted);
  std::vector<Tensor> add(const char* op, const std::vector<Tensor>& inputs, const Attrs& attrs,
                          const KernelsLateAttrs* late);
  void count_work(std::string_view op, const std::vector<Tensor>& inputs, const Tensor& result);

  KernelsRuntime* runtime_;
  const HostGraph& host_;
  std::unique_ptr<KernelsGraph, decltype(&kernels_graph_destroy)> graph_{nullptr, kernels_graph_destroy};
  std::shared_ptr<std::deque<Formula>> formulas_ = std::make_shared<std::deque<Formula>>();
  std::unordered_map<ValueId, Forms> forms_;
  std::unordered_set<KernelsValue> constants_;
  std::vector<Input> inputs_;
  size_t nodes_ = 0;
  const HostNode* current_ = nullptr;
  Work work_;
};

// Counts a negative axis from the end, and declines one that is out of range.
int64_t checked_axis(int64_t axis, size_t rank);
// A number as a program reads it.
std::string literal(double number);

}  // namespace kernels::adapters
