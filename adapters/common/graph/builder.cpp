#include "adapters/common/graph/builder.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <numeric>

namespace kernels::adapters {
namespace {

constexpr int64_t kLongestMeasure = 2 * KERNELS_MAX_RANK;

void accept(KernelsStatus status) {
  if (status == KERNELS_OUT_OF_MEMORY) throw std::bad_alloc();
  if (status == KERNELS_OK) return;
  // The number of a node in our graph would mean nothing to the host's user.
  const std::string_view message = kernels_last_error();
  const size_t start = message.starts_with("node ") ? message.find("): ") : std::string_view::npos;
  decline(start == std::string_view::npos ? message : message.substr(start + 3));
}

int64_t count_of(const Extents& extents) {
  return std::accumulate(extents.begin(), extents.end(), int64_t{1}, std::multiplies());
}

template <class T>
Number read_as(const void* data, size_t index) {
  T element;
  std::memcpy(&element, static_cast<const std::byte*>(data) + index * sizeof element, sizeof element);
  return element;
}

// Null for a dtype that shape arithmetic does not use.
auto reader_of(DType dtype) {
  return dtype == DType::int64     ? read_as<int64_t>
         : dtype == DType::int32   ? read_as<int32_t>
         : dtype == DType::float32 ? read_as<float>
         : dtype == DType::float64 ? read_as<double>
                                   : nullptr;
}

const char* compute_attrs(void* context, const int64_t* const* extents, const KernelsAttr** attrs,
                          size_t* count) noexcept {
  thread_local Attrs computed;
  thread_local std::vector<KernelsAttr> raw;
  thread_local std::array<char, 256> refusal;
  try {
    const auto& formula = *static_cast<const Formula*>(context);
    Extents arguments;
    for (const Number& argument : formula.arguments)
      arguments.push_back(argument.evaluate(formula.measured, extents).integer());
    computed = formula.attrs(arguments);
    raw = raw_attrs(computed);
    std::tie(*attrs, *count) = std::pair(raw.data(), raw.size());
    return nullptr;
  } catch (const std::exception& error) {
    return std::strncpy(refusal.data(), error.what(), refusal.size() - 1);
  }
}

Tensor with_floats(Tensor tensor) {
  require(tensor.dtype != DType::float16, "float16, which the host may keep in float32 between nodes");
  require(tensor.value == 0 || kFloats.contains(tensor.dtype), "a tensor that holds no floats");
  return tensor;
}

}  // namespace

Numbers Tensor::shape() const {
  Numbers numbers;
  for (size_t axis = 0; axis < rank(); ++axis) numbers.push_back(extent(axis));
  return numbers;
}

int64_t Tensor::axis_for(int64_t axis) const {
  axis = checked_axis(axis, rank() - (is_lifted ? 1 : 0));
  return is_lifted && std::cmp_greater_equal(axis + 1 + kAxesAfterLifted, rank()) ? axis + 1 : axis;
}

Translator find_translator(std::initializer_list<Translations> tables, std::string_view op) {
  for (const Translations rows : tables) {
    if (const auto row = std::ranges::find(rows, op, &Translation::op); row != rows.end())
      return row->translate;
  }
  return nullptr;
}

Builder::Builder(KernelsRuntime* runtime, const HostGraph& host) : runtime_(runtime), host_(host) {
  KernelsGraph* graph = nullptr;
  accept(kernels_graph_create(runtime, &graph));
  graph_.reset(graph);
}

Work Builder::translate(const HostNode& node, Translator translator) {
  current_ = &node;
  work_ = {};
  try {
    translator(*this, node);
    for (const ValueId output : node.outputs)
      require(output == kNoValue || is_computed(output), "an output that we lack");
  } catch (...) {
    for (const ValueId output : node.outputs) forms_.erase(output);
    throw;
  }
  current_ = nullptr;
  return work_;
}

const HostValue& Builder::host_value(ValueId value) const {
  require(value != kNoValue, "an input is missing");
  return host_.values[value];
}

const HostNode* Builder::writer(ValueId value) const {
  const int32_t index = host_value(value).writer;
  return index < 0 ? nullptr : &host_.nodes[index];
}

bool Builder::is_computed(ValueId value) const {
  const auto found = forms_.find(value);
  return found != forms_.end() && found->second.is_computed;
}

Tensor Builder::describe(KernelsValue value) const {
  Tensor tensor{.value = value, .extents = Extents(KERNELS_MAX_RANK)};
  KernelsDType dtype = 0;
  size_t rank = 0;
  accept(kernels_graph_describe(graph(), value, &dtype, tensor.extents.data(), &rank));
  tensor.dtype = DType{dtype};
  tensor.extents.resize(rank);
  return tensor;
}

Tensor Builder::input(ValueId value, DType dtype, const Extents& extents, std::optional<size_t> element) {
  KernelsValue added = 0;
  accept(kernels_graph_input(graph(), static_cast<KernelsDType>(dtype), extents.data(), nullptr,
                             extents.size(), host_value(value).name.c_str(), &added));
  inputs_.push_back({value, element});
  return {added, dtype, extents};
}

Tensor Builder::constant(DType dtype, const Extents& extents, const void* data) {
  const DLTensor tensor{const_cast<void*>(data), kHost, static_cast<int32_t>(extents.size()),
                        to_dlpack(dtype), const_cast<int64_t*>(extents.data())};
  KernelsValue added = 0;
  accept(kernels_graph_constant(graph(), &tensor, KERNELS_BORROW, &added));
  constants_.insert(added);
  return {added, dtype, extents};
}

const Tensor& Builder::first_form(ValueId value, const Facts* likely) {
  const HostValue& given = host_value(value);
  Forms& forms = forms_[value];
  require(!forms.measure || !forms.is_computed, "an operand that is computed from extents");
  if (forms.first.value != 0) return forms.first;
  const Facts& facts = given.extents || likely == nullptr ? given : *likely;
  require(facts.dtype != DType::any, "an input that is not known to be a tensor of numbers");
  require(facts.extents.has_value(), "an input of unknown rank");
  return forms.first = given.is_constant ? constant(facts.dtype, *facts.extents, given.data)
                                         : input(value, facts.dtype, *facts.extents);
}

Numbers Builder::shape(ValueId value, const Facts* likely) {
  const HostValue& given = host_value(value);
  if (given.is_constant) return {given.extents->begin(), given.extents->end()};
  const Tensor& tensor = first_form(value, likely);
  Numbers numbers = tensor.shape();
  if (tensor.is_lifted) numbers.erase(numbers.end() - 1 - Tensor::kAxesAfterLifted);
  return numbers;
}

Tensor Builder::form(ValueId value, bool is_lifted) {
  if (value == kNoValue) return {};
  const HostValue& given = host_value(value);
  const Tensor like{.is_lifted = is_lifted};
  Tensor result;
  if (given.is_constant) {
    require(given.dtype != DType::any, "a constant that is no tensor of numbers");
    result = constant(given.dtype, like.lifted(*given.extents, 1), given.data);
  } else if (const Tensor& first = first_form(value); first.is_lifted == is_lifted || first.rank() == 0) {
    result = first;
  } else {
    Tensor& other = forms_[value].other;
    if (other.value == 0) other = reshape(first, like.lifted(shape(value), 1));
    result = other;
  }
  result.is_lifted = is_lifted;
  return result;
}

Tensor Builder::any_tensor(ValueId value) { return form(value, false); }
Tensor Builder::tensor(ValueId value) { return with_floats(form(value, false)); }
Tensor Builder::image(ValueId value) { return with_floats(form(value, rank(value) == 3)); }
Tensor Builder::either(ValueId value) { return alike({&value, 1})[0]; }

std::vector<Tensor> Builder::alike(std::span<const ValueId> values) {
  const auto is_lifted = [&](ValueId value) {
    return !host_value(value).is_constant && first_form(value).is_lifted;
  };
  const bool lifts = std::ranges::any_of(values, is_lifted) &&
                     std::ranges::all_of(values, [&](ValueId value) { return rank(value) <= 3; });
  std::vector<Tensor> tensors;
  for (const ValueId value : values) tensors.push_back(with_floats(form(value, lifts)));
  return tensors;
}

bool Builder::is_measure(ValueId value) const {
  const HostValue& given = host_value(value);
  if (is_computed(value)) return forms_.at(value).measure.has_value();
  if (!given.is_constant) return given.is_measure && !kFloats.contains(given.dtype);
  return reader_of(given.dtype) != nullptr && given.extents->size() <= 1 &&
         count_of(*given.extents) <= kLongestMeasure;
}

Measure Builder::measure(ValueId value) {
  require(is_measure(value), "an attribute that depends on the data");
  std::optional<Measure>& known = forms_[value].measure;
  if (known) return *known;
  const HostValue& given = host_value(value);
  Measure measure{{}, given.dtype, given.extents->empty()};
  for (size_t i = 0; std::cmp_less(i, count_of(*given.extents)); ++i) {
    if (given.is_constant) {
      measure.numbers.push_back(reader_of(given.dtype)(given.data, i));
    } else {
      const Tensor carrier = input(value, DType::float32, {0, kUnknown, kUnknown}, i);
      measure.numbers.push_back(carrier.extent(1) - carrier.extent(2));
    }
  }
  return *(known = measure);
}

std::optional<double> Builder::scalar(ValueId value) const {
  const HostValue& given = host_value(value);
  if (!given.is_constant || reader_of(given.dtype) == nullptr || count_of(*given.extents) != 1) return {};
  return static_cast<double>(reader_of(given.dtype)(given.data, 0).real());
}

void Builder::set(ValueId value, const Tensor& tensor) {
  if (value != kNoValue) forms_[value] = {.first = tensor, .is_computed = true};
}

void Builder::set(ValueId value, Measure measure) {
  require(std::ssize(measure.numbers) <= kLongestMeasure, "a long list of extents");
  if (value != kNoValue) forms_[value] = {.measure = std::move(measure), .is_computed = true};
}

Facts Builder::facts(ValueId value) const {
  const Forms& forms = forms_.at(value);
  if (const auto& measure = forms.measure)
    return {measure->dtype, measure->is_scalar ? Extents() : Extents{std::ssize(measure->numbers)}, true};
  Extents extents = forms.first.extents;
  if (forms.first.is_lifted) extents.erase(extents.end() - 1 - Tensor::kAxesAfterLifted);
  return {forms.first.dtype, extents};
}

std::vector<Tensor> Builder::add(const char* op, const std::vector<Tensor>& inputs, const Attrs& attrs,
                                 const KernelsLateAttrs* late) {
  require(!inputs.empty() && inputs[0].value != 0, "an input is missing");
  accept(kernels_find(runtime_, op, kLastBackend, KERNELS_ALL_LAYOUT,
                      static_cast<KernelsDType>(inputs[0].dtype)));
  std::vector<KernelsValue> values;
  values.reserve(inputs.size());
  for (const Tensor& input : inputs) values.push_back(input.value);
  const std::vector<KernelsAttr> raw = raw_attrs(attrs);
  const KernelsNode node{sizeof node,
                         op,
                         values.data(),
                         values.size(),
                         raw.data(),
                         raw.size(),
                         0,
                         current_ != nullptr ? current_->name.c_str() : nullptr,
                         late};
  std::array<KernelsValue, KERNELS_MAX_TENSORS> outputs{};
  accept(kernels_graph_add(graph(), &node, outputs.data()));
  ++nodes_;
  std::vector<Tensor> results;
  for (const KernelsValue output : outputs) {
    if (output == 0) continue;
    Tensor& result = results.emplace_back(describe(output));
    result.is_lifted = inputs[0].is_lifted && result.rank() == 4;
  }
  count_work(op, inputs, results[0]);
  return results;
}

void Builder::count_work(std::string_view op, const std::vector<Tensor>& inputs, const Tensor& result) {
  work_.has_unknown_extents |=
      result.rank() > 1 && std::count(result.extents.begin() + 1, result.extents.end(), kUnknown) > 0;
  work_.is_float32 &= result.dtype == DType::float32 || !kFloats.contains(result.dtype);
  const auto known_elements = [](const Tensor& tensor, size_t first) {
    return std::accumulate(
        tensor.extents.begin() + static_cast<int64_t>(first), tensor.extents.end(), 1.0,
        [](double count, int64_t extent) { return count * static_cast<double>(std::abs(extent)); });
  };
  if (op == "matmul") {
    work_.multiplies_matrices = true;
    for (const Tensor& input : inputs)
      work_.matrix_weights += constants_.contains(input.value) ? known_elements(input, 0) : 0;
  } else if (op.starts_with("conv")) {
    const Tensor& image = op.ends_with("transpose") ? inputs[0] : result;
    const bool is_channels_last = current_ != nullptr && current_->text("data_format", "NCHW").ends_with('C');
    Tensor example = image;
    accept(kernels_graph_example(graph(), image.value, example.extents.data()));
    const int64_t channels = is_channels_last ? example.extents.back() : example.extents[1];
    const double positions = static_cast<double>(std::abs(image.extents[0])) * known_elements(example, 1) /
                             static_cast<double>(std::max<int64_t>(channels, 1));
    const bool is_unsized_image = std::count(image.extents.begin() + 1, image.extents.end(), kUnknown) > 1;
    work_.filter_weights += known_elements(inputs[1], 0);
    // A depthwise term takes several times as long as a dense one.
    work_.convolution_terms += known_elements(inputs[1], 0) * (inputs[1].extents[1] == 1 ? 8 : 1) *
                               positions * (is_unsized_image ? 4 : 1);
  }
}

Tensor Builder::call(const char* op, const std::vector<Tensor>& inputs, const Attrs& attrs) {
  return add(op, inputs, attrs, nullptr)[0];
}

Tensor Builder::call(const char* op, const std::vector<Tensor>& inputs, Formula formula) {
  return call_all(op, inputs, std::move(formula))[0];
}

std::vector<Tensor> Builder::call_all(const char* op, const std::vector<Tensor>& inputs, Formula formula) {
  if (are_known(formula.arguments))
    return add(op, inputs, formula.attrs(integers_of(formula.arguments)), nullptr);
  Formula& kept = formulas_->emplace_back(std::move(formula));
  for (const Number& argument : kept.arguments) argument.list_measured(kept.measured);
  const KernelsLateAttrs late{sizeof late,       kept.measured.data(), kept.measured.size(),
                              kept.varying_axes, compute_attrs,        &kept};
  return add(op, inputs, {}, &late);
}

Tensor Builder::reshape(const Tensor& x, const Numbers& shape) {
  uint32_t varying = unknown_among(shape);
  if (const auto rest = std::ranges::find(shape, Number(-1)); rest != shape.end())
    varying |= 1U << (rest - shape.begin()) % 32;
  Tensor result =
      call("reshape", {x},
           Formula{shape, varying, [](const Extents& extents) { return Attrs{{"shape", extents}}; }});
  result.is_lifted = false;
  return result;
}

Tensor Builder::gauge(KernelsValue value) {
  Numbers shape = describe(value).shape();
  shape.insert(shape.begin(), 0);
  return reshape(constant(DType::float32, {0}, nullptr), shape);
}

int64_t checked_axis(int64_t axis, size_t rank) {
  const auto axes = static_cast<int64_t>(rank);
  require(axis >= -axes && axis < axes, "an axis is out of range");
  return axis < 0 ? axis + axes : axis;
}

std::string literal(double number) {
  std::array<char, 32> text{};
  return "(" + std::string(text.data(), std::to_chars(text.begin(), text.end(), number).ptr) + ")";
}

}  // namespace kernels::adapters
