
#include "core/support.hpp"

namespace kernels::testing {
namespace {

// A valid call of unfold, for a test to spoil.
struct RawCall {
  std::array<float, 4> x{1, 2, 3, 4};
  std::array<float, 4> y{};
  Shape x_shape{1, 1, 2, 2};
  Shape y_shape{1, 4, 1};
  DLTensor input{x.data(), kHost, 4, to_dlpack(DType::float32), x_shape.data(), nullptr, 0};
  DLTensor output{y.data(), kHost, 3, to_dlpack(DType::float32), y_shape.data(), nullptr, 0};
  std::array<const DLTensor*, 2> tensors{&input, &output};
  KernelsAttr attr{.name = "kernel_sizes", .kind = KERNELS_ATTR_INT, .integer = 2};
  KernelsOptions options{.struct_size = sizeof(KernelsOptions)};
  KernelsCall call{.struct_size = sizeof(KernelsCall),
                   .op = "unfold",
                   .inputs = tensors.data(),
                   .num_inputs = 1,
                   .outputs = &tensors[1],
                   .num_outputs = 1,
                   .attrs = &attr,
                   .num_attrs = 1,
                   .options = &options};
};

TEST_CASE("a malformed C call gets a status and a message, and writes nothing") {
  const Runtime runtime;
  RawCall good;
  REQUIRE(kernels_call(runtime.get(), &good.call, nullptr) == KERNELS_OK);
  CHECK(good.y == good.x);

  using Spoil = void (*)(RawCall&);
  const std::vector<std::pair<const char*, Spoil>> cases = {
      {"struct_size", [](RawCall& c) { c.call.struct_size = 0; }},
      {"struct_size", [](RawCall& c) { c.options.struct_size = 8; }},
      {"name is null", [](RawCall& c) { c.call.op = nullptr; }},
      {"inputs is null", [](RawCall& c) { c.call.inputs = nullptr; }},
      {"that many", [](RawCall& c) { c.call.num_inputs = SIZE_MAX; }},
      {"(x) is missing", [](RawCall& c) { c.tensors[0] = nullptr; }},
      {"out is missing", [](RawCall& c) { c.call.num_outputs = 0; }},
      {"mask of wanted", [](RawCall& c) { c.call.wanted = 2; }},
      {"unknown layout", [](RawCall& c) { c.call.layout = 9; }},
      {"unknown dtype", [](RawCall& c) { c.call.dtype = -1; }},
      {"looked up for float64", [](RawCall& c) { c.call.dtype = KERNELS_FLOAT64; }},
      {"threads is -1", [](RawCall& c) { c.options.threads = -1; }},
      {"rank -1", [](RawCall& c) { c.input.ndim = -1; }},
      {"rank 17", [](RawCall& c) { c.input.ndim = 17; }},
      {"null shape", [](RawCall& c) { c.input.shape = nullptr; }},
      {"negative extent", [](RawCall& c) { c.x_shape[0] = -1; }},
      {"overflows", [](RawCall& c) { c.x_shape[0] = INT64_MAX; }},
      {"4 lanes", [](RawCall& c) { c.input.dtype.lanes = 4; }},
      {"null data", [](RawCall& c) { c.input.data = nullptr; }},
      {"mixed devices", [](RawCall& c) { c.input.device = {kDLCUDA, 0}; }},
      {"null name", [](RawCall& c) { c.attr.name = nullptr; }},
      {"unknown kind", [](RawCall& c) { c.attr.kind = 99; }},
      {"null list",
       [](RawCall& c) { c.attr = {.name = "kernel_sizes", .kind = KERNELS_ATTR_INTS, .count = 2}; }},
  };
  for (const auto& [message, spoil] : cases) {
    RawCall bad;
    spoil(bad);
    CHECK(kernels_call(runtime.get(), &bad.call, nullptr) == KERNELS_INVALID_ARGUMENT);
    CHECK_THAT(kernels_last_error(), ContainsSubstring(message));
    CHECK(bad.y == std::array<float, 4>{});
  }
}

TEST_CASE("null handles are refused") {
  const RawCall good;
  CHECK(kernels_call(nullptr, &good.call, nullptr) == KERNELS_INVALID_ARGUMENT);
  CHECK(kernels_call(Runtime().get(), nullptr, nullptr) == KERNELS_INVALID_ARGUMENT);
  CHECK(kernels_plan_run(nullptr, nullptr, 0, nullptr, 0, nullptr) == KERNELS_INVALID_ARGUMENT);
  CHECK(kernels_runtime_create(nullptr, nullptr) == KERNELS_INVALID_ARGUMENT);
  CHECK(kernels_load_plugin(Runtime().get(), nullptr) == KERNELS_INVALID_ARGUMENT);
  CHECK(kernels_plan_output(nullptr, 0) == nullptr);
  kernels_plan_destroy(nullptr);
  kernels_runtime_destroy(nullptr);
}

TEST_CASE("names are read in any letter case") {
  CHECK(parse_dtype("BFloat16") == DType::bfloat16);
  CHECK(parse_layout("nhwc") == Layout::NHWC);
  CHECK(Runtime().dtypes("pool2d_grad", "Reference") == kFloats.list());
  CHECK_THROWS_WITH(parse_dtype("flaot32"), ContainsSubstring("Did you mean \"float32\"?"));
}

TEST_CASE("pinned memory is host memory") {
  const Runtime runtime;
  RawCall pinned;
  pinned.input.device = {kDLCUDAHost, 0};
  REQUIRE(kernels_call(runtime.get(), &pinned.call, nullptr) == KERNELS_OK);
  CHECK(pinned.y == pinned.x);
}

}  // namespace
}  // namespace kernels::testing
