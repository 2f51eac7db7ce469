// InstanceNormalization and GroupNormalization.
#include "adapters/onnxruntime/layer.hpp"

namespace kernels::onnx {
namespace {

class Norm final : public Layer {
 public:
  explicit Norm(const Node& node)
      : has_groups_(node.op() == "GroupNormalization"),
        groups_(node.integer("num_groups", 1)),
        epsilon_(node.real("epsilon", 1e-5F)) {
    require(!has_groups_ || node.GetSinceVersion() >= 21, "a scale for each group, as before opset 21");
  }

  int64_t usual_channels(const Inputs& inputs) const override { return inputs[1].shape.product(); }

  void run(const Context& context, const Inputs& inputs) override {
    const View x = context.image(inputs[0]);
    if (x.shape.product() == 0) {
      context.output(x.dtype, x.shape);
      return;
    }
    const std::array attrs{attr("epsilon", epsilon_), attr("groups", groups_)};
    context.compute(has_groups_ ? "group_norm" : "instance_norm", {x, inputs[1], inputs[2]},
                    std::span(attrs).first(has_groups_ ? 2 : 1));
  }

 private:
  bool has_groups_;
  int64_t groups_;
  double epsilon_;
};

}  // namespace

std::unique_ptr<Layer> make_norm(const Chain& chain, size_t /*axes*/) {
  return std::make_unique<Norm>(chain.head());
}

}  // namespace kernels::onnx
