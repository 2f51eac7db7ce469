#include <algorithm>

#include "core/support.hpp"

namespace kernels::testing {
namespace {

const Attrs& max_2x2() {
  static const Attrs attrs = {{"kernel_size", 2}, {"strides", 2}, {"pooling_type", "max"}};
  return attrs;
}

TEST_CASE("a plan is made from descriptors, and refuses other tensors") {
  const Runtime runtime;
  const Plan plan =
      runtime.find("pool2d").prepare({Tensor(nullptr, DType::float32, {1, 2, 2, 4})}, max_2x2());
  const Tensor x = counting(runtime, {1, 2, 2, 4});
  const Tensor out = runtime.zeros({1, 2, 1, 2}, DType::float32);

  CHECK_THROWS_WITH(plan.run({counting(runtime, {1, 2, 4, 2})}, {out}),
                    ContainsSubstring("x has shape [1,2,4,2]"));
  CHECK_THROWS_WITH(plan.run({counting(runtime, x.shape(), Layout::NHWC)}, {out}),
                    ContainsSubstring("x has strides"));
  CHECK_THROWS_WITH(plan.run({runtime.zeros(x.shape(), DType::int32)}, {out}),
                    ContainsSubstring("x is int32"));
  CHECK_THROWS_WITH(plan.run({Tensor(nullptr, DType::float32, x.shape())}, {out}),
                    ContainsSubstring("x has null data"));
  CHECK_THROWS_WITH(plan.run({Tensor(x.data<char>() + 1, DType::float32, x.shape())}, {out}),
                    ContainsSubstring("not aligned"));
  CHECK_THROWS_WITH(plan.run({Tensor(x.data(), DType::float32, x.shape(), {}, {kDLCUDA, 0})}, {out}),
                    ContainsSubstring("CUDA device 0"));
  CHECK_THROWS_WITH(plan.run({x}, {}), ContainsSubstring("out is missing"));
  CHECK_THROWS_WITH(plan.run({x, x}, {out}), ContainsSubstring("made without it"));
  CHECK_THROWS_WITH(plan.run({x}, {x.view(out.shape(), {}, 12)}), ContainsSubstring("out overlaps x"));
  CHECK(values(runtime, out) == std::vector<float>(4));

  // The stride of an axis of extent 1 means nothing.
  plan.run({x.view(x.shape(), {-77, 8, 4, 1})}, {out});
  CHECK(values(runtime, out) == std::vector<float>{6, 8, 14, 16});
}

TEST_CASE("outputs follow the memory order of the tensor that they belong to") {
  const Runtime runtime;
  const Tensor first = counting(runtime, {2, 3, 4, 4});
  const Tensor last = counting(runtime, {2, 3, 4, 4}, Layout::NHWC);
  const Tensor filter = counting(runtime, {5, 3, 2, 2});
  const Kernel conv = runtime.find("conv2d");
  CHECK(conv.infer({first, filter})[0].strides() == Shape{45, 9, 3, 1});
  CHECK(conv.infer({last, filter})[0].strides() == Shape{45, 1, 15, 5});

  const Tensor paddle = conv.infer({counting(runtime, {2, 4, 4, 3}), filter}, {{"data_format", "nhwc"}})[0];
  CHECK(paddle.shape() == Shape{2, 3, 3, 5});
  CHECK(paddle.strides() == Shape{45, 15, 5, 1});

  const auto grads = runtime.find("conv2d_grad").infer({last, filter, counting(runtime, {2, 5, 3, 3})});
  REQUIRE(grads.size() == 2);
  CHECK(grads[0].strides() == last.strides());
  CHECK(grads[1].strides() == filter.strides());
}

TEST_CASE("shape inference needs no plugin") {
  const Runtime bare({.bundled_plugins = false, .plugin_path = false});
  const Tensor x(nullptr, DType::bfloat16, {1, 1, 6, 7});
  const Attrs attrs = {{"kernel_size", 1}, {"strides", 2}, {"ceil_mode", true}, {"pooling_type", "avg"}};
  CHECK(bare.op("pool2d").infer({x}, attrs)[0].shape() == Shape{1, 1, 3, 4});
  CHECK(bare.ops() == Runtime({.plugin_path = false}).ops());
  CHECK_THROWS_WITH(bare.find("pool2d"), ContainsSubstring("No backend is loaded"));
  CHECK(values(bare, counting(bare, {1, 2, 1, 2}, Layout::NHWC)) == std::vector<float>{1, 3, 2, 4});
}

TEST_CASE("explain shows packing, and only where a view needs it") {
  const Runtime runtime;
  const auto packs = [&](const Tensor& x, Layout layout) {
    const auto lines = runtime.find("pool2d", "cpu", layout).explain({x}, max_2x2());
    return std::count_if(lines.begin(), lines.end(),
                         [](const auto& line) { return line.outcome == KERNELS_STEP_PACKED; });
  };
  const Tensor last = counting(runtime, {2, 3, 4, 4}, Layout::NHWC);
  CHECK(packs(last, Layout::ALL_LAYOUT) == 0);
  CHECK(packs(last, Layout::NHWC) == 0);
  CHECK(packs(last, Layout::NCHW) == 2);
  CHECK(packs(last.view({2, 3, 4, 2}, {48, 1, 12, 3}), Layout::ALL_LAYOUT) == 1);
  CHECK(packs(last.view({2, 2, 3, 4}, {48, 1, 12, 3}), Layout::ALL_LAYOUT) == 0);
}

TEST_CASE("a caller's workspace covers packing, at any alignment") {
  const Runtime runtime;
  const Tensor x = counting(runtime, {1, 1, 2, 4}).view({1, 1, 2, 4}, {8, 8, 4, -1}, 3);
  const Tensor out = runtime.zeros({1, 1, 1, 2}, DType::float32);
  const Kernel pool = runtime.find("pool2d");
  const Plan plan = pool.prepare({x}, max_2x2());
  const size_t bytes = plan.workspace_bytes();
  REQUIRE(bytes >= 32);

  std::vector<char> workspace(bytes + 1);
  CHECK_THROWS_WITH(plan.run({x}, {out}, {nullptr, workspace.data(), bytes - 1}),
                    ContainsSubstring("the plan needs"));
  CHECK_THROWS_WITH(plan.run({x}, {out}, {nullptr, x.data(), bytes}),
                    ContainsSubstring("workspace overlaps x"));
  plan.run({x}, {out}, {nullptr, workspace.data() + 1, bytes});
  CHECK(values(runtime, out) == std::vector<float>{8, 6});

  CHECK(pool.prepare({x}, max_2x2(), {.workspace_limit = bytes}).workspace_bytes() <= bytes);
  CHECK_THROWS_WITH(pool.prepare({x}, max_2x2(), {.workspace_limit = 16}),
                    ContainsSubstring("over the limit of 16"));
}

TEST_CASE("a plan with a constant filter refuses another filter") {
  const Runtime runtime;
  // Depthwise, dense and reference kernels differ in whether they keep a copy.
  for (const auto& [backend, groups] : {std::pair("cpu", 4), {"cpu", 1}, {"reference", 1}}) {
    const Tensor x = counting(runtime, {1, 4, 1, 1});
    const Tensor filter = counting(runtime, {4, 4 / groups, 1, 1});
    const Plan plan =
        runtime.find("conv2d", backend).prepare({x, filter}, {{"groups", groups}}, {.constant_filter = true});
    const Tensor out = runtime.zeros(x.shape(), DType::float32);
    CHECK_THROWS_WITH(plan.run({x, counting(runtime, filter.shape())}, {out}),
                      ContainsSubstring("filter is not the one that the plan was prepared with"));
    CHECK(values(runtime, out) == std::vector<float>(4));

    // The same address, written in another way.
    plan.run({x, Tensor(filter.data<char>() + 8, DType::float32, filter.shape(), {}, kHost, -8)}, {out});
    CHECK(values(runtime, out) ==
          (groups == 4 ? std::vector<float>{1, 4, 9, 16} : std::vector<float>{30, 70, 110, 150}));
  }
}

TEST_CASE("outputs are chosen by name") {
  const Runtime runtime;
  const Tensor x = counting(runtime, {1, 1, 2, 2});
  const Kernel grad = runtime.find("conv2d_grad");
  const Tensor no_data(nullptr, DType::float32, {1, 1, 1, 1});
  const auto results = grad({x, no_data, x}, {}, {.outputs = {"bias_grad"}});
  REQUIRE(results.size() == 3);
  CHECK(!results[0]);
  CHECK(values(runtime, results[2]) == std::vector<float>{10});
  CHECK_THROWS_WITH(grad({x, no_data, x}, {}, {.outputs = {"bias"}}),
                    ContainsSubstring("it has: input_grad"));
}

TEST_CASE("plans and tensors outlive their runtime") {
  KernelsPlan* plan = nullptr;
  Tensor x;
  Tensor out;
  {
    const Runtime runtime;
    x = counting(runtime, {1, 1, 2, 2});
    out = runtime.empty({1, 4, 1}, DType::float32);
    const DLTensor* input = &x.dlpack();
    const Attr kernel("kernel_sizes", 2);
    const KernelsAttr attr = kernel.raw();
    const KernelsCall call{.struct_size = sizeof call,
                           .op = "unfold",
                           .inputs = &input,
                           .num_inputs = 1,
                           .attrs = &attr,
                           .num_attrs = 1};
    REQUIRE(kernels_prepare_cached(runtime.get(), &call, &plan) == KERNELS_OK);
  }
  Plan(nullptr, plan).run({x}, {out});
  CHECK(out.data<float>()[3] == 4);
}

TEST_CASE("errors say what was asked, what is there, and what to do") {
  const Runtime runtime;
  const Tensor ints(nullptr, DType::int32, {8, 64, 56, 56});
  CHECK_THROWS_WITH(runtime.op("pool2d", "CPU").prepare({ints}, max_2x2()),
                    "pool2d(int32[8,64,56,56] NCHW) on cpu: no kernel for int32; registered: float16, "
                    "bfloat16, float32, float64");
  CHECK_THROWS_WITH(runtime.op("conv2d").prepare({Tensor(nullptr, DType::float32, {8, 224, 224, 3}),
                                                  Tensor(nullptr, DType::float32, {64, 3, 3, 3})}),
                    "conv2d: filter [64,3,3,3] needs 3 input channels with groups=1, but input [8,224,224,3] "
                    "has 224. Is data_format=\"NHWC\" missing?");
  CHECK_THROWS_WITH(runtime.find("Conv2D"), ContainsSubstring("Did you mean \"conv2d\"?"));
  CHECK_THROWS_WITH(runtime.find("conv2d", "cpy"), ContainsSubstring("Did you mean \"cpu\"?"));
  CHECK_THROWS_WITH(runtime.find("a\nb"), ContainsSubstring("\"a\\x0ab\""));
  CHECK_THROWS_WITH(runtime.op("pool2d").infer({ints}, {{"stride", 2}}),
                    ContainsSubstring("Did you mean \"strides\"?"));
}

}  // namespace
}  // namespace kernels::testing
