// Tensors around 2^31 bytes and 2^31 elements, at batch 1. Slabs of each result are compared with the
// reference's result on the same slabs of the inputs.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <random>

#include "samples.hpp"

namespace kernels::testing {
namespace {

constexpr DType kType = DType::bfloat16;
constexpr uint16_t kNaN = 0x7fc0;
constexpr int64_t kSlab = 12;  // steps of the layer's long axis

// The layer's tensors all grow with one axis: the rows (2), or the channels (1) where those are independent.
struct Layer {
  const char* op;
  Shape unit;  // of the first input, for one step of the long axis
  size_t axis;
  Attrs attrs;
  Shape filter = {};
};

std::vector<Layer> layers() {
  const Shape rows = {1, 8, 2, 256};
  const Shape planes = {1, 1, 64, 64};
  return {{"conv2d", rows, 2, {{"paddings", 1}}, {8, 8, 3, 3}},
          {"conv2d", rows, 2, {}, {8, 8, 1, 1}},
          {"conv2d_transpose", rows, 2, {{"strides", 2}}, {8, 2, 2, 2}},
          {"depthwise_conv2d", rows, 2, {{"paddings", 1}}, {8, 1, 3, 3}},
          {"pool2d", rows, 2, {{"kernel_size", 3}, {"strides", 2}, {"paddings", 1}, {"pooling_type", "max"}}},
          {"pool2d", rows, 2, {{"kernel_size", 2}, {"strides", 2}, {"pooling_type", "avg"}}},
          {"max_pool2d_with_index", planes, 1, {{"kernel_size", 2}, {"strides", 2}}},
          {"unfold", planes, 1, {{"kernel_sizes", 2}, {"strides", 2}}},
          {"strided_slice", rows, 2, {{"axes", {3}}, {"starts", {-1}}, {"ends", {-999}}, {"strides", {-1}}}}};
}

// Three blocks that serve every layer, since touching new memory takes longer than most kernels.
class Trial {
 public:
  explicit Trial(int64_t elements)
      : data_(block(elements)), results_(block(elements)), gradients_(block(elements)) {
    // Small integers, whose sums are exact, with a period that no power of two is a multiple of.
    constexpr std::array<uint16_t, 5> kValues{0xc000, 0xbf80, 0, 0x3f80, 0x4000};
    std::vector<uint16_t> period(1'000'003);
    std::minstd_rand generator(1);
    std::generate(period.begin(), period.end(), [&] { return kValues[generator() % kValues.size()]; });
    for (int64_t i = 0; i < data_.size(); i += std::ssize(period)) {
      std::copy_n(period.begin(), std::min(std::ssize(period), data_.size() - i), data_.data<uint16_t>() + i);
    }
  }

  void run(const Layer& layer, Layout layout, int64_t elements) {
    layer_ = &layer;
    steps_ = elements / Tensor(nullptr, kType, layer.unit).size();
    Shape shape = layer.unit;
    shape[layer.axis] *= steps_;
    CAPTURE(layer.op, layer.filter, shape, layout);
    std::vector<Tensor> inputs = {data_.view(shape, dense_strides(shape, layout))};
    if (!layer.filter.empty()) inputs.push_back(data_.view(layer.filter));
    const std::vector<Tensor> outputs = check(layer.op, inputs, {}, results_);

    const KernelsSchema& gradient = runtime_.schema(runtime_.schema(layer.op).gradient);
    const Tensor out_grad = data_.view(outputs[0].shape(), outputs[0].strides(), 7);
    check(gradient.name, gradient_inputs(gradient, inputs, outputs, out_grad),
          {.outputs = {gradient.outputs[0].name}}, gradients_);
    if (!layer.filter.empty()) check_sums(gradient.name, inputs, outputs[0]);
  }

 private:
  Tensor block(int64_t elements) const { return runtime_.empty({elements + 64}, kType); }

  // Steps [first, first + count) of a tensor that has the long axis. Any other tensor is whole.
  Tensor slab(const Tensor& tensor, int64_t first, int64_t count, int64_t steps) const {
    if (tensor.shape()[0] != 1) return tensor;
    Shape shape = tensor.shape();
    const int64_t per_step = shape[layer_->axis] / steps;
    shape[layer_->axis] = count * per_step;
    return tensor.view(shape, tensor.strides(), first * per_step * tensor.strides()[layer_->axis]);
  }

  std::vector<Tensor> slabs(std::vector<Tensor> tensors, int64_t first) const {
    for (Tensor& tensor : tensors) tensor = slab(tensor, first, kSlab, steps_);
    return tensors;
  }

  std::vector<Tensor> check(const char* op, const std::vector<Tensor>& inputs, const Options& options,
                            const Tensor& memory) const {
    const Plan plan = runtime_.find(op, "cpu").prepare(inputs, layer_->attrs, options);
    CAPTURE(op, plan.summary());
    std::vector<Tensor> outputs = {Tensor(*plan.output(0))};
    outputs[0] = memory.view(outputs[0].shape(), outputs[0].strides());
    if (plan.output(1) != nullptr) outputs.push_back(plan.allocate_outputs()[1]);

    const std::array firsts{int64_t{0}, steps_ / 2 - kSlab / 2, steps_ - kSlab};
    uint16_t nan = kNaN;
    for (const int64_t first : firsts) {
      const Tensor part = slab(outputs[0], first, kSlab, steps_);
      runtime_.copy(Tensor(&nan, kType, part.shape(), Shape(part.shape().size())), part);
    }
    plan.run(inputs, outputs);
    for (const int64_t first : firsts) {
      const auto expected = runtime_.find(op, "reference")(slabs(inputs, first), layer_->attrs, options);
      // Windows reach across a cut, so the steps beside one are left out.
      const int64_t from = first == 0 ? 0 : 2;
      const int64_t count = kSlab - from - (first + kSlab == steps_ ? 0 : 2);
      for (size_t i = 0; i < outputs.size(); ++i) {
        CAPTURE(first, i);
        CHECK((numbers(runtime_, slab(outputs[i], first + from, count, steps_)) ==
               numbers(runtime_, slab(expected[i], from, count, kSlab))));
      }
    }
    return outputs;
  }

  // With out_grad zero but for the end of its last slab, that slab gives the whole sums.
  void check_sums(const char* op, std::vector<Tensor> inputs, const Tensor& out_grad) const {
    runtime_.fill_zero(out_grad);
    const Tensor end = slab(out_grad, steps_ - 4, 4, steps_);
    runtime_.copy(data_.view(end.shape()), end);
    inputs.push_back(out_grad);
    const Options sums{.outputs = {"filter_grad", "bias_grad"}};
    const auto found = runtime_.find(op, "cpu")(inputs, layer_->attrs, sums);
    const auto expected = runtime_.find(op, "reference")(slabs(inputs, steps_ - kSlab), layer_->attrs, sums);
    for (const size_t i : {1U, 2U}) CHECK(numbers(runtime_, found[i]) == numbers(runtime_, expected[i]));
  }

  Runtime runtime_;
  Tensor data_;
  Tensor results_;
  Tensor gradients_;
  const Layer* layer_ = nullptr;
  int64_t steps_ = 0;
};

// Over the bound by enough that a whole slab lies past it.
void check_around(int64_t bound) {
  const int64_t margin = kSlab * 4096 * 8;
  Trial trial(bound + margin);
  for (const int64_t elements : {bound - 4096, bound + margin}) {
    for (const Layout layout : {Layout::NCHW, Layout::NHWC}) {
      for (const Layer& layer : layers()) trial.run(layer, layout, elements);
    }
  }
}

TEST_CASE("each family is right around 2^24 elements") { check_around(int64_t{1} << 24); }

TEST_CASE("each family is right around 2^31 bytes") {
  if (!soaking()) SKIP("it needs 10 GB and minutes: `make soak` runs it");
  check_around(int64_t{1} << 30);
}

TEST_CASE("each family is right around 2^31 elements") {
  if (!soaking()) SKIP("it needs 20 GB and minutes: `make soak` runs it");
  check_around(int64_t{1} << 31);
}

}  // namespace
}  // namespace kernels::testing
