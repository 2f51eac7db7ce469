#include "adapters/paddle/request.hpp"

#include "adapters/paddle/threads.hpp"
#include "core/src/huge_pages.hpp"

namespace kernels::paddle {
namespace {

View view_of(const Argument& input) {
  if (input.tensor == nullptr) return {};
  if (!require(input.element < Element::undefined, "a dtype that we lack")) return {};
  const Ints shape(std::span(input.ints, input.count));
  // Such as batch norm's reserve_space. An op that needs it refuses the call.
  if (input.kind == Kind::optional_tensor && shape.product() <= 0) return {};
  require(shape.product() > 0, "an empty tensor");
  return {input.data, kHost, kDTypes[static_cast<size_t>(input.element)], shape,
          input.is_dense ? dense_strides(shape) : Ints(std::span(input.strides, input.count))};
}

KernelsAttr attr_of(const char* name, const Argument& value) {
  switch (value.kind) {
    case Kind::ints:
      return {.name = name, .kind = KERNELS_ATTR_INTS, .ints = value.ints, .count = value.count};
    case Kind::reals:
      return attr(name, std::span(value.reals, value.count));
    case Kind::dtype:
      return attr(name, value.element < Element::undefined
                            ? name_of(kDTypes[static_cast<size_t>(value.element)])
                            : "");
    case Kind::integer:
      return attr(name, value.integer);
    case Kind::flag:
      return attr(name, value.integer != 0);
    case Kind::real:
      return attr(name, value.real);
    default:
      return attr(name, value.text);
  }
}

void run_on_paddles_threads(adapters::Call& call, const adapters::Views& outputs) {
  call.bind(outputs);
  call.run({.struct_size = sizeof(KernelsRunOptions), .thread_pool = &thread_pool()});
}

}  // namespace

void as_it_comes(Request& request) { request.run(); }

Request::Request(KernelsRuntime* runtime, bool allow_winograd, const Kernel& kernel,
                 const Invocation& invocation)
    : runtime_(runtime),
      options_{.struct_size = sizeof options_, .allow_winograd = allow_winograd},
      kernel_(kernel),
      invocation_(invocation) {
  options_.threads = options_.lent_threads = thread_count();
  options_.thread_pool = &thread_pool();
  size_t attribute = 0;
  for (const Argument& argument :
       std::span(invocation.arguments, std::string_view(kernel.signature).size())) {
    if (argument.kind == Kind::tensor || argument.kind == Kind::optional_tensor ||
        argument.kind == Kind::output) {
      add_tensor(argument);
    } else if (argument.kind == Kind::tensors || argument.kind == Kind::outputs) {
      for (const Argument& tensor : std::span(argument.tensors, argument.count)) add_tensor(tensor);
    } else if (const char* name = kernel.attrs[attribute++]) {
      attrs_[attr_count_++] = attr_of(name, argument);
    }
  }
}

void Request::add_tensor(const Argument& tensor) {
  const bool is_output = tensor.kind == Kind::output;
  if (!require(is_output ? output_count_ < wanted_.size() : input_count_ < inputs.size(), "too many tensors"))
    return;
  if (is_output) {
    require(tensor.tensor == nullptr || tensor.is_dense, "an output that is a view");
    wanted_[output_count_++] = tensor.tensor == nullptr ? nullptr : &tensor;
  } else {
    inputs[input_count_++] = view_of(tensor);
  }
  most_elements_ = std::max(most_elements_, std::accumulate(tensor.ints, tensor.ints + tensor.count,
                                                            int64_t{1}, std::multiplies()));
}

Ints Request::shape_of(size_t output) const {
  return Ints(std::span(wanted_[output]->ints, wanted_[output]->count));
}

const View& Request::allocate(size_t output, DType dtype, const Ints& shape) {
  if (is_declined()) return kAbsent;
  const auto element = static_cast<Element>(std::ranges::find(kDTypes, dtype) - kDTypes.begin());
  void* data = invocation_.allocate(invocation_.context, wanted_[output]->tensor, element, shape.begin(),
                                    shape.size());
  core::advise_huge_pages(data, shape.product() * size_of(dtype));
  return outputs[output] = {data, kHost, dtype, shape, dense_strides(shape)};
}

const KernelsAttr& Request::operator[](std::string_view name) const {
  return *std::ranges::find(std::span(attrs_).first(attr_count_), name, &KernelsAttr::name);
}

Ints Request::ints(std::string_view name) const {
  const KernelsAttr& list = (*this)[name];
  return Ints(std::span(list.ints, list.count));
}

void Request::set(const KernelsAttr& attribute) {
  const auto index = static_cast<size_t>(&(*this)[attribute.name] - attrs_.data());
  attrs_[index] = attribute;
  attr_count_ = std::max(attr_count_, index + 1);
}

void Request::unset(std::string_view name) {
  const auto index = static_cast<size_t>(&(*this)[name] - attrs_.data());
  attrs_[index] = attrs_[--attr_count_];
}

void Request::run(const char* op) {
  uint32_t wanted = 0;
  for (size_t i = 0; i < wanted_.size(); ++i) wanted |= wants(i) ? 1U << i : 0;
  require(wanted != 0, "no output is wanted");
  adapters::Call call(runtime_, options_, op == nullptr ? kernel_.name : op, adapters::Views(inputs),
                      std::span(attrs_).first(attr_count_));
  call.plan(wanted);
  require(!wants(0) || call.output(0).shape == shape_of(0), "Paddle's output has another shape");
  for (size_t i = 0; i < wanted_.size(); ++i) {
    if (wants(i)) allocate(i, call.output(i).dtype, call.output(i).shape);
  }
  run_on_paddles_threads(call, adapters::Views(outputs));
}

void Request::run(const char* op, const adapters::Views& from, const adapters::Views& to,
                  adapters::AttrList attrs) const {
  adapters::Call call(runtime_, options_, op, from, attrs);
  run_on_paddles_threads(call, to);
}

}  // namespace kernels::paddle
