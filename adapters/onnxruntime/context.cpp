#include "adapters/onnxruntime/context.hpp"

namespace kernels::onnx {
namespace {

void parallel_for(void* kernel, size_t tasks, KernelsTask task, void* argument) {
  // It fails only if a task throws, which ours do not.
  const Ort::Status status(Ort::GetApi().KernelContext_ParallelFor(static_cast<OrtKernelContext*>(kernel),
                                                                   task, tasks, 0, argument));
}

}  // namespace

Context::Context(const Settings& settings, OrtKernelContext* kernel, bool channels_last, size_t rank)
    : runtime_(settings.runtime),
      kernel_(kernel),
      channels_last_(channels_last),
      rank_(rank),
      pool_{kernel, parallel_for},
      options_{.struct_size = sizeof options_,
               .allow_winograd = settings.allow_winograd,
               .lent_threads = settings.threads,
               .thread_pool = kernel == nullptr ? nullptr : &pool_} {}

View Context::filter(View tensor) const {
  if (tensor.rank() != rank_) {
    decline("a tensor has rank " + std::to_string(tensor.rank()) + ", and not " + std::to_string(rank_));
  }
  if (rank_ == 3) tensor.shape.insert(2, 1);
  tensor.strides = dense_strides(tensor.shape);
  return tensor;
}

View Context::image(View tensor) const {
  if (!channels_last_ || tensor.rank() != rank_) return filter(tensor);
  std::rotate(tensor.shape.begin() + 1, tensor.shape.end() - 1, tensor.shape.end());
  tensor = filter(tensor);
  tensor.strides = dense_strides(tensor.shape, Layout::NHWC);
  return tensor;
}

View Context::output(DType dtype, Ints shape) const {
  if (is_declined()) return {};
  if (rank_ == 3) shape.erase(2);
  if (channels_last_) std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  void* data =
      kernel_ == nullptr
          ? nullptr
          : Ort::KernelContext(kernel_).GetOutput(0, shape.begin(), shape.size()).GetTensorMutableRawData();
  return image({.data = data, .dtype = dtype, .shape = shape});
}

void Context::compute(const char* op, const Views& inputs, AttrList attrs, ConstantPlans* plans) const {
  compute(op, inputs, attrs, plans, [&](const View& result) { return output(result.dtype, result.shape); });
}

void Context::compute(const char* op, const Views& inputs, AttrList attrs, ConstantPlans* plans,
                      const std::function<View(const View&)>& place) const {
  Call call(runtime_, options_, op, inputs, attrs);
  if (kernel_ != nullptr) call.use(plans);
  call.plan(1);
  if (kernel_ == nullptr) return;
  const View result = place(call.output(0));
  if (result.shape.product() == 0) return;
  call.bind({result});
  call.run({.struct_size = sizeof(KernelsRunOptions), .thread_pool = &pool_});
}

}  // namespace kernels::onnx
