// InstanceNormalization, GroupNormalization, and a BatchNormalization that was not folded into a convolution.
#include "adapters/onnxruntime/layer.hpp"

namespace kernels::onnx {
namespace {

class Norm final : public Layer {
 public:
  explicit Norm(const Node& node)
      : has_statistics_(node.op() == "BatchNormalization"),
        has_groups_(node.op() == "GroupNormalization"),
        groups_(node.integer("num_groups", 1)),
        epsilon_(node.real("epsilon", 1e-5F)) {
    require(!has_groups_ || node.GetSinceVersion() >= 21, "a scale for each group, as before opset 21");
    require(node.integer("training_mode", 0) == 0 && node.GetOutputs().size() == 1, "training mode");
    require(node.integer("spatial", 1) == 1, "statistics for each position");
  }

  int64_t usual_channels(const Inputs& inputs) const override { return inputs[1].shape.product(); }

  void run(const Context& context, const Inputs& inputs) override {
    const View x = context.image(inputs[0]);
    if (x.shape.product() == 0) {
      context.output(x.dtype, x.shape);
      return;
    }
    if (has_statistics_) {
      return context.compute("batch_norm", {x, inputs[3], inputs[4], inputs[1], inputs[2]},
                             std::array{attr("epsilon", epsilon_), attr("is_test", true)});
    }
    const std::array attrs{attr("epsilon", epsilon_), attr("groups", groups_)};
    context.compute(has_groups_ ? "group_norm" : "instance_norm", {x, inputs[1], inputs[2]},
                    std::span(attrs).first(has_groups_ ? 2 : 1));
  }

 private:
  bool has_statistics_, has_groups_;
  int64_t groups_;
  double epsilon_;
};

}  // namespace

std::unique_ptr<Layer> make_norm(const Chain& chain, size_t /*axes*/) {
  return std::make_unique<Norm>(chain.head());
}

}  // namespace kernels::onnx
