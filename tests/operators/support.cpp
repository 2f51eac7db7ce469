#include "operators/support.hpp"

#include <algorithm>
#include <cstdlib>

namespace kernels::tests {

const Runtime& runtime() {
  // Cases ask for more threads than there are cores, where OpenMP's spinning takes longer than the work.
  setenv("OMP_WAIT_POLICY", "passive", 0);
  static const Runtime shared({.plugin_path = false});
  return shared;
}

std::string available(const std::string& backend) {
  for (const PluginInfo& plugin : runtime().plugins()) {
    if (!plugin.loaded && plugin.path.ends_with(backend + ".so")) FAIL(plugin.refusal);
  }
  if (std::ranges::count(runtime().backends(), backend, &BackendInfo::name) == 0) {
    SKIP(backend << " is not built");
  }
  const Availability availability = runtime().probe(backend);
  if (!availability.available) SKIP(availability.message);
  return backend;
}

const std::vector<std::string>& runnable_backends() {
  static const std::vector<std::string> found = [] {
    std::vector<std::string> names;
    for (const BackendInfo& backend : runtime().backends()) {
      if (runtime().probe(backend.name).available) names.push_back(backend.name);
    }
    return names;
  }();
  return found;
}

Tensor Target::place(Array array) const {
  return array ? runtime().copy_to(array.tensor(), runtime().device(backend), layout) : Tensor();
}

Arrays Target::call(const std::string& op, const Arrays& inputs, const Attrs& attrs,
                    const Options& options) const {
  std::vector<Tensor> placed;
  for (const Array& input : inputs) placed.push_back(place(input));
  // With one channel or one position, strides alone would not tell the layouts apart.
  const Kernel kernel = runtime().find(op, backend, layout);
  std::vector<Tensor> outputs = kernel.infer(placed, attrs, options);
  for (Tensor& output : outputs) {
    if (!output) continue;
    Array garbage(output.dtype(), output.shape());
    std::ranges::fill(garbage.bytes, std::byte{0xFF});
    output = place(garbage);
  }
  kernel.run(placed, outputs, attrs);
  Arrays results;
  for (const Tensor& output : outputs) results.push_back(output ? fetch(output) : Array());
  return results;
}

Numbers Target::values(const std::string& op, const Arrays& inputs, const Attrs& attrs) const {
  return call(op, inputs, attrs).at(0).numbers();
}

Array fetch(const Tensor& tensor) {
  Array array(tensor.dtype(), tensor.shape());
  runtime().copy(tensor, array.tensor());
  return array;
}

Array filled(const Shape& shape, double value, DType dtype) {
  return {dtype, shape, Numbers(Array(dtype, shape).count(), value)};
}

Array small_integers(Random& random, const Shape& shape) {
  Numbers numbers = Array(DType::float64, shape).numbers();
  for (double& number : numbers) number = static_cast<double>(random.between(-9, 9));
  return {DType::float64, shape, numbers};
}

Attrs operator+(Attrs attrs, const Attrs& more) {
  attrs.insert(attrs.end(), more.begin(), more.end());
  return attrs;
}

std::string refusal(const std::function<void()>& action, KernelsStatus status) {
  try {
    action();
  } catch (const Error& error) {
    INFO(error.what());
    CHECK(error.status() == status);
    return error.what();
  }
  FAIL_CHECK("the call was accepted");
  return {};
}

}  // namespace kernels::tests
