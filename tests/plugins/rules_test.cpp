// What a schema's rules and flags allow: dtypes of their own, aliasing, run-time attributes, revisions and
// empty inputs.
#include <cstring>

#include "support.hpp"

namespace kernels::test {
namespace {

using namespace plugin;

// out = x + factor * step + extra, and `count` is the number of elements of x.
constexpr std::array kInputs{tensor_spec("x", ""), tensor_spec("step", ""),
                             tensor_spec("extra", "", KERNELS_TENSOR_OPTIONAL)};
constexpr std::array kOutputs{tensor_spec("out", ""), tensor_spec("count", "", KERNELS_TENSOR_OPTIONAL)};
constexpr std::array kAttrs{attr_spec("factor", KERNELS_ATTR_FLOAT, "1", "")};
constexpr std::array kRules{dtypes_rule("step", {DType::any}),
                            dtypes_rule("step", {DType::float64}, 1),
                            dtypes_rule("count", {DType::int32, DType::int64}),
                            alias_rule("out", "x"),
                            added_rule("extra", 2),
                            run_time_rule("factor")};
constexpr KernelsSchema kUpdate =
    schema("update", "", kInputs, kOutputs, kAttrs, nullptr, kRules, KERNELS_OP_SEES_EMPTY);

void infer_update(const Problem& problem, KernelsShape* outputs) {
  infer_like_first(problem, outputs);
  outputs[1].rank = 0;
}

int prepared = 0;

struct Update {
  explicit Update(const Problem& problem) {
    ++prepared;
    CHECK_THROWS_WITH(problem.real("factor"), ContainsSubstring("run.real"));
  }

  void run(const Run& run) const {
    const Problem problem = run.problem();
    const int64_t count = element_count(problem.input(0));
    const double step = problem.input(1).dtype.bits == 64 ? *run.input<double>(1) : *run.input<float>(1);
    for (int64_t i = 0; i < count; ++i) {
      const float extra = problem.has_input(2) ? run.input<float>(2)[i] : 0;
      run.output<float>(0)[i] =
          run.input<float>(0)[i] + static_cast<float>(run.real("factor") * step) + extra;
    }
    if (problem.has_output(1)) std::memcpy(run.output(1), &count, problem.output(1).dtype.bits / 8);
  }
};

Kernel update(uint32_t revision = 2) {
  const KernelsKernel only =
      kernel<Update>("update", "update", "toy", Layout::ALL_LAYOUT, {DType::float32}, 0, 0, revision);
  return runtime_with({table_of("toy", {only}, {kToy}, {op<infer_update>(kUpdate)})}).op("update", "toy");
}

TEST_CASE("a tensor with a rule has a dtype of its own") {
  const Kernel op = update();
  const Tensor x = counting({3});
  double wide = 10;
  int64_t count = 0;
  CHECK(elements(op({x, counting({}, 10)})[0]) == std::vector<float>{11, 12, 13});
  CHECK(elements(op({x, Tensor(&wide, DType::float64, {})})[0]) == std::vector<float>{11, 12, 13});
  CHECK_THAT(error_of([&] { op({x, Tensor(&count, DType::int64, {})}); }).what(),
             ContainsSubstring("step must be float32 or float64, not int64"));

  CHECK(op.infer({x, x}, {}, {.outputs = {"count"}})[1].dtype() == DType::int32);
  op.run({x, x}, {counting({3}), Tensor(&count, DType::int64, {})});
  CHECK(count == 3);
  CHECK_THAT(error_of([&] { op.run({x, x}, {counting({3}), counting({})}); }).what(),
             ContainsSubstring("count is float32, but must be int32"));
}

TEST_CASE("an output may be the very input that its rule names, and no other") {
  const Kernel op = update();
  const Tensor x = counting({4}), step = counting({}, 10);
  const Tensor first = x.view({3});
  op.run({first, step}, {first});
  CHECK(elements(x) == std::vector<float>{11, 12, 13, 4});
  CHECK_THAT(error_of([&] { op.run({first, step}, {x.view({3}, {1}, 1)}); }).what(),
             ContainsSubstring("out overlaps x in memory; it may only be that very tensor"));
  CHECK_THAT(error_of([&] { op.run({first, step}, {x.view({3}, {-1}, 2)}); }).what(),
             ContainsSubstring("out overlaps x"));
  CHECK_THAT(error_of([&] { op.run({counting({3}), step, first}, {first}); }).what(),
             ContainsSubstring("out overlaps extra"));
  CHECK(elements(x) == std::vector<float>{11, 12, 13, 4});

  // Both sides are packed.
  op.run({x.view({2}, {2}), step}, {x.view({2}, {2})});
  CHECK(elements(x) == std::vector<float>{21, 12, 23, 4});
}

TEST_CASE("a run-time attribute needs no plan of its own") {
  const Kernel op = update();
  const Tensor x = counting({1}), step = counting({}, 10);
  prepared = 0;
  for (const double factor : {2.0, 3.0, 0.5}) {
    CHECK(elements(op({x, step}, {{"factor", factor}})[0])[0] == 1 + 10 * factor);
    const Tensor out = counting({1});
    op.run({x, step}, {out}, {{"factor", factor}});
    CHECK(elements(out)[0] == 1 + 10 * factor);
  }
  CHECK(prepared == 2);
  CHECK(elements(op({x, step}, {{"factor", 4}})[0])[0] == 41);
  CHECK(elements(op({x, step})[0])[0] == 11);

  const Plan plan = op.prepare({x, step}, {{"factor", 2.0}});
  CHECK(elements(plan({x, step}, {.attrs = {{"factor", 7}}})[0])[0] == 71);
  CHECK(elements(plan({x, step})[0])[0] == 21);
  CHECK_THAT(error_of([&] { plan({x, step}, {.attrs = {{"facter", 7}}}); }).what(),
             ContainsSubstring("\"facter\" is not a run-time attribute; the op has: factor"));
}

TEST_CASE("a kernel is passed over for a tensor or a dtype that is newer than it") {
  const Tensor x = descriptor({3}), wide(nullptr, DType::float64, {});
  CHECK(update(0).prepare({x, x}).summary() == "update: update");
  CHECK_THAT(error_of([&] { update(0).prepare({x, wide}); }).what(),
             ContainsSubstring("older than step in float64"));
  CHECK(update(1).prepare({x, wide}).summary() == "update: update");
  CHECK_THAT(error_of([&] { update(1).prepare({x, x, x}); }).what(),
             ContainsSubstring("older than the tensor extra"));
  CHECK(update(2).prepare({x, x, x}).summary() == "update: update");

  const Kernel pool =
      runtime_with({table_of("toy", {stub("old", "pool_max")}, {kToy})}).op("max_pool2d_with_index", "toy");
  const Tensor image = descriptor({1, 1, 2, 2});
  CHECK(pool.prepare({image}, {{"kernel_size", 2}}).summary() == "pool_max: old");
  CHECK_THAT(error_of([&] { pool.prepare({image}, {{"kernel_size", 2}, {"mask_dtype", "int64"}}); }).what(),
             ContainsSubstring("older than mask in int64"));
}

TEST_CASE("an op that asks for them sees empty inputs") {
  int32_t count = -1;
  update().run({Tensor(nullptr, DType::float32, {0, 3}, {1, 7}), counting({})},
               {descriptor({0, 3}), Tensor(&count, DType::int32, {})});
  CHECK(count == 0);

  // Without the flag, no kernel would run and `out` would be zeros.
  const Tensor x = counting({2});
  static constexpr KernelsSchema kFirst =
      schema("first", "", std::span(kInputs).first(2), std::span(kOutputs).first(1), {}, nullptr, {},
             KERNELS_OP_SEES_EMPTY);
  KernelsKernel copying = stub("copying", "first");
  copying.run = [](const void*, const KernelsRun* raw, KernelsMessage*) -> KernelsStatus {
    std::copy_n(Run(*raw).input<float>(0), 2, Run(*raw).output<float>(0));
    return KERNELS_OK;
  };
  const Runtime runtime = runtime_with({table_of("toy", {copying}, {kToy}, {op<infer_like_first>(kFirst)})});
  CHECK(elements(runtime.op("first", "toy")({x, descriptor({0})})[0]) == elements(x));
}

TEST_CASE("an op has up to 16 inputs and 16 outputs") {
  auto& specs = keep(std::vector<KernelsTensorSpec>());
  for (int i = 0; i < 17; ++i) specs.push_back(tensor_spec(keep("t" + std::to_string(i)).c_str(), ""));
  KernelsKernel reversing = stub("reversing", "reverse");
  reversing.run = [](const void*, const KernelsRun* raw, KernelsMessage*) -> KernelsStatus {
    for (size_t i = 0; i < 16; ++i) *Run(*raw).output<float>(i) = *Run(*raw).input<float>(15 - i);
    return KERNELS_OK;
  };
  const auto runtime_for = [&](size_t count) {
    const KernelsSchema& many =
        keep(schema("reverse", "", std::span(specs).first(count), std::span(specs).first(16)));
    return runtime_with({table_of("toy", {reversing}, {kToy}, {op<infer_like_first<16>>(many)})});
  };
  std::vector<Tensor> inputs;
  inputs.reserve(16);
  for (int i = 0; i < 16; ++i) inputs.push_back(counting({}, static_cast<float>(i)));
  const std::vector<Tensor> outputs = runtime_for(16).op("reverse", "toy")(inputs);
  REQUIRE(outputs.size() == 16);
  for (size_t i = 0; i < 16; ++i) CHECK(elements(outputs[i]) == elements(inputs[15 - i]));
  CHECK_THAT(error_of([&] { runtime_for(17); }).what(), ContainsSubstring("the limit is 16"));
}

TEST_CASE("a rule that does not fit its schema refuses the plugin") {
  const auto refusal = [](KernelsRule rule) -> std::string {
    const KernelsSchema& bad =
        keep(schema("update", "", kInputs, kOutputs, kAttrs, nullptr, {&keep(rule), 1}));
    return error_of([&] { runtime_with({table_of("toy", {}, {}, {op<infer_update>(bad)})}); }).what();
  };
  CHECK_THAT(refusal(dtypes_rule("y", kFloats)), ContainsSubstring("the rule on \"y\" needs a tensor"));
  CHECK_THAT(refusal(dtypes_rule(nullptr, kFloats)), ContainsSubstring("needs a tensor"));
  CHECK_THAT(refusal(dtypes_rule("x", {})), ContainsSubstring("needs a dtype"));
  CHECK_THAT(refusal(alias_rule("x", "step")), ContainsSubstring("needs an output"));
  CHECK_THAT(refusal(alias_rule("out", nullptr)), ContainsSubstring("the name of an input"));
  CHECK_THAT(refusal(added_rule("step", 1)), ContainsSubstring("needs an optional tensor"));
  CHECK_THAT(refusal(run_time_rule("x")), ContainsSubstring("needs a float attribute"));
  CHECK_THAT(refusal({99, 0, "x"}), ContainsSubstring("unknown kind 99"));
}

}  // namespace
}  // namespace kernels::test
