// Runs under callgrind, which counts each call of measured(). Prints what each one was.
#include <iostream>
#include <kernels/kernels.hpp>

using namespace kernels;

extern "C" [[gnu::noinline]] void measured(void (*call)(const void*), const void* context) {
  call(context);
  asm volatile("");  // no tail call, so that callgrind sees this function return
}

namespace {

// `by_name` writes its attributes out, as a caller would, so that building them is counted too.
void measure(const Kernel& kernel, const std::vector<Tensor>& inputs, const Attrs& attrs,
             const auto& by_name) {
  const Plan plan = kernel.prepare(inputs, attrs);
  const std::vector<Tensor> outputs = plan.allocate_outputs();
  const auto report = [&](const char* how, const auto& call) {
    call();
    measured([](const void* erased) { (*static_cast<decltype(&call)>(erased))(); }, &call);
    std::cout << how << ' ' << kernel.schema().name << ' ' << inputs.size() + outputs.size() << '\n';
  };
  const Arguments given(inputs);
  const Arguments wanted(outputs);
  report("plan", [&] { plan.run(given, wanted); });
  report("name", [&] { by_name(wanted); });
}

}  // namespace

int main(int, char** argv) try {
  const Runtime runtime;
  runtime.load_plugin(argv[1]);
  const Tensor x = runtime.zeros({2, 8, 16, 16}, DType::float32);
  const Tensor filter = runtime.zeros({8, 8, 3, 3}, DType::float32);
  const Tensor out_grad = runtime.zeros({2, 8, 8, 8}, DType::float32);
  const Attrs conv_attrs = {{"strides", {2, 2}}, {"paddings", {1, 1}}};

  const Kernel pool = runtime.find("pool2d", "cpu");
  measure(pool, {x}, {{"kernel_size", {2, 2}}, {"strides", {2, 2}}, {"pooling_type", "max"}},
          [&](const auto& outputs) {
            pool.run({x}, outputs, {{"kernel_size", {2, 2}}, {"strides", {2, 2}}, {"pooling_type", "max"}});
          });
  const Kernel pool3d = runtime.find("pool3d", "cpu");
  measure(pool3d, {x.view({2, 8, 4, 8, 8})}, {{"kernel_size", 2}, {"pooling_type", "max"}},
          [&, volume = x.view({2, 8, 4, 8, 8})](const auto& outputs) {
            pool3d.run({volume}, outputs, {{"kernel_size", 2}, {"pooling_type", "max"}});
          });
  const Kernel conv = runtime.find("conv2d", "cpu");
  measure(conv, {x, filter}, conv_attrs, [&](const auto& outputs) {
    conv.run({x, filter}, outputs, {{"strides", {2, 2}}, {"paddings", {1, 1}}});
  });
  const Kernel grad = runtime.find("conv2d_grad", "cpu");
  measure(grad, {x, filter, out_grad}, conv_attrs, [&](const auto& outputs) {
    grad.run({x, filter, out_grad}, outputs, {{"strides", {2, 2}}, {"paddings", {1, 1}}});
  });
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
