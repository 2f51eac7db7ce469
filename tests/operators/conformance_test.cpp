// The cases of `kernelctl check`, in this process.
#include <algorithm>
#include <cmath>
#include "conformance/dirty_memory.hpp"
#include "conformance/suite.hpp"
#include "operators/support.hpp"

namespace kernels::tests {
namespace {

using namespace conformance;

constexpr Mode kStrict{.strict = true};

Tally run_suite(const Suite& suite, const Runtime& on = runtime()) {
  Tally tally;
  while (const std::optional<CaseId> id = suite.next(tally)) {
    std::string call;
    const Verdict verdict = check(on, suite, *id, [&](const std::string& text) { call = text; });
    tally.add(verdict.outcome);
    // Some kernel of a bundled backend takes every valid call.
    if (verdict.outcome == Outcome::failed ||
        (verdict.outcome == Outcome::declined && suite.kernel.empty())) {
      std::string replay = "kernelctl check";
      for (const std::string& argument : replay_arguments(suite, *id)) replay += ' ' + argument;
      FAIL_CHECK(verdict.message << '\n' << call << '\n' << verdict.kernels << '\n' << replay);
      tally.abandoned = true;
    }
  }
  return tally;
}

void check_every_op(const std::string& backend) {
  const int64_t cases = backend == "reference" ? 13 : 60;
  size_t ops = 0;
  for (const Suite& suite : plan_suites(runtime(), {.backend = backend, .cases = cases, .mode = kStrict})) {
    if (!suite.kernel.empty()) continue;
    INFO(suite.name());
    CHECK(run_suite(suite).passed == cases);
    ++ops;
  }
  CHECK(ops == runtime().ops().size() + 1);  // The networks have a suite too.
}

void check_every_kernel(const std::string& backend, const Mode& mode = kStrict,
                        const Runtime& on = runtime()) {
  for (const Suite& suite :
       plan_suites(on, {.backend = backend, .kernels = "*", .cases = 40, .mode = mode})) {
    const Tally tally = run_suite(suite, on);
    INFO(suite.name());
    CHECK(tally.failed == 0);
    // A kernel may need instructions that this machine lacks, or larger sizes than a corner case has.
    if (tally.passed == 0) WARN(suite.name() << " declined every case");
  }
}

void check_corners(const std::string& backend) {
  const DirtyMemory dirty(runtime());
  check_every_kernel(backend, {.strict = true, .corners = true},
                     Runtime({.plugin_path = false, .allocator = dirty.allocator()}));
}

TEST_ON_EVERY_BACKEND("Random calls of every op agree with the reference", check_every_op)

TEST_CASE("Every kernel agrees with the reference on cpu") { check_every_kernel(available("cpu")); }
TEST_CASE("Every kernel agrees with the reference on gpu") { check_every_kernel(available("gpu")); }
TEST_CASE("Every kernel passes the corner cases on dirty memory on cpu") { check_corners(available("cpu")); }
TEST_CASE("Every kernel passes the corner cases on dirty memory on gpu") { check_corners(available("gpu")); }

TEST_CASE("A case is decided by its identity") {
  for (const std::string& op : runtime().ops()) {
    const Case drawn = generate_case(runtime(), {op, DType::float32, 3, 5});
    const Case again = generate_case(runtime(), drawn.id);
    CHECK(describe(drawn) == describe(again));
    CHECK(drawn.data_seed == again.data_seed);
    CHECK(drawn.data_seed != generate_case(runtime(), {op, DType::float32, 4, 5}).data_seed);
    CHECK(drawn.data_seed != generate_case(runtime(), {op, DType::float32, 3, 6}).data_seed);
  }
}

// A plugin that has passed without a flag must go on passing, so those cases never change.
TEST_CASE("The usual cases are those of version 0.1") {
  uint64_t hash = 0;
  for (const char* op :
       {"conv2d_grad", "conv3d_transpose", "depthwise_conv2d", "pool3d_grad", "lp_pool2d", "fold"}) {
    for (int64_t index = 0; index < 100; ++index) {
      const Case drawn = generate_case(runtime(), {op, DType::float32, 0, index});
      hash = hash * 31 + drawn.data_seed;
      for (const char letter : describe(drawn)) hash = hash * 31 + static_cast<unsigned char>(letter);
    }
  }
  CHECK(hash == 17830984297794845135U);
}

TEST_CASE("The generator reaches the corners") {
  const auto reaches = [](const std::string& op, std::initializer_list<const char*> features,
                          const Mode& mode = {}) {
    std::string calls;
    for (int64_t index = 0; index < 300; ++index) {
      calls += describe(generate_case(runtime(), {op, DType::float32, 0, index, mode}));
    }
    for (const char* feature : features) {
      INFO(op << ": " << feature);
      CHECK(calls.find(feature) != std::string::npos);
    }
  };
  reaches("conv2d_transpose_grad", {"data_format=NHWC", "strides [-", "strides [0,", "float32[0,", "SAME",
                                    "VALID", "output_padding", "output_size", "-> (bias_grad", "poisoned",
                                    "integers", "constant filter", "looked up under NHWC", "threads=7"});
  reaches("pool3d_grad", {"adaptive", "global_pooling", "ceil_mode", "exclusive=false", "dilations",
                          "extremes", "subnormals"});
  reaches("unpool", {"int32", "int64", "some indices -1", "outside the plane"});
  reaches("max_pool2d_with_index", {"mask int32", "mask int64"}, kStrict);
  reaches("fractional_max_pool3d_grad", {"mask int32", "mask int64"}, {.corners = true});
  reaches("strided_slice_raw", {"decrease_axis", "x float32[]", "-9223372036854775808"});
  reaches("conv2d_grad",
          {"wide range", "impulses", "one value", "large subnormals", "input has huge values",
           "filter has NaNs", "out_grad has NaNs", "[16,512,3,3]"},
          kStrict);
  reaches("conv3d_grad", {"[16,16,", "[18,18,", "[32,3,", ",1,1,1]", "dilations", "poisoned"},
          {.corners = true});
}

// Whether the checker accepts the reference's own result of a convolution, once `spoil` has changed it.
bool accepts(DType dtype, Fill fill, const std::function<void(Numbers&)>& spoil, const Mode& mode = {}) {
  Case drawn = case_of(runtime(), "conv2d",
                       {Tensor(nullptr, dtype, {1, 4, 12, 12}), Tensor(nullptr, dtype, {2, 4, 3, 3})}, {});
  drawn.id.mode = mode;
  drawn.inputs[0]->fill = fill;
  drawn.inputs[1]->fill = fill == Fill::poisoned ? Fill::reals : fill;
  if (fill == Fill::integers) drawn.tolerance.accuracy = Accuracy::exact_sums;
  const Arrays inputs = make_inputs(runtime(), drawn);
  Numbers out = Target().values("conv2d", inputs);
  spoil(out);
  return Oracle(runtime(), drawn, inputs).judge(0, {dtype, drawn.outputs[0]->shape, out}).empty();
}

TEST_CASE("The checker allows what the accuracy rule allows, and no more") {
  const auto error_of = [](double relative) {
    return [=](Numbers& out) { *std::ranges::max_element(out) *= 1 + relative; };
  };
  CHECK(accepts(DType::float32, Fill::positives, error_of(0.8e-5)));
  CHECK(!accepts(DType::float32, Fill::positives, error_of(1.2e-5)));
  CHECK(accepts(DType::float32, Fill::reals, error_of(1.2e-5)));  // the sum of absolute terms is larger
  CHECK(accepts(DType::float64, Fill::positives, error_of(0.8e-13)));
  CHECK(!accepts(DType::float64, Fill::positives, error_of(1.2e-13)));
  CHECK(accepts(DType::bfloat16, Fill::reals, error_of(0)));
  CHECK(!accepts(DType::bfloat16, Fill::reals, error_of(0x1p-7)));
  CHECK(!accepts(DType::float16, Fill::reals, error_of(0x1p-10)));
  CHECK(!accepts(DType::float32, Fill::integers, error_of(0x1p-23)));

  const auto is_finite = [](double value) { return std::isfinite(value); };
  CHECK(accepts(DType::float32, Fill::poisoned, [](Numbers&) {}));
  CHECK(!accepts(DType::float32, Fill::poisoned,
                 [&](Numbers& out) { *std::ranges::find_if(out, is_finite) = NAN; }));
  CHECK(!accepts(DType::float32, Fill::poisoned,
                 [&](Numbers& out) { *std::ranges::find_if_not(out, is_finite) = 0; }));
}

TEST_CASE("In strict mode, a result's own terms bound its error") {
  const auto error_of = [](double relative) {
    return [=](Numbers& out) { *std::ranges::min_element(out) *= 1 + relative; };
  };
  CHECK(accepts(DType::float32, Fill::wide_positives, error_of(0.8e-5), kStrict));
  CHECK(!accepts(DType::float32, Fill::wide_positives, error_of(1.2e-5), kStrict));
  CHECK(accepts(DType::float32, Fill::wide_positives, error_of(1.2e-5)));
  CHECK(!accepts(DType::float64, Fill::wide_positives, error_of(1.2e-13), kStrict));
  CHECK(!accepts(
      DType::float32, Fill::impulses, [](Numbers& out) { *std::ranges::min_element(out) = -1e-45; },
      kStrict));
}

TEST_CASE("The reference rounds 16-bit sums once") {
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    const Precision precision = precision_of(dtype);
    const double half_step = std::ldexp(1, 10 - precision.digits);
    const auto sum = [&](const Numbers& terms) {
      const Shape shape{1, 1, 1, std::ssize(terms)};
      return Target().values("conv2d", {{dtype, shape, terms}, filled(shape, 1, dtype)}).at(0);
    };
    CHECK(sum({1024, half_step}) == 1024);
    CHECK(sum({1024, half_step, 0x1p-24}) == 1024 + 2 * half_step);  // a float32 would lose the last term
    CHECK(sum({1024, 3 * half_step}) == 1024 + 4 * half_step);
    CHECK(sum({1024, 3 * half_step, -0x1p-24}) == 1024 + 2 * half_step);
    CHECK(sum({-precision.largest(), -precision.largest()}) == -HUGE_VAL);
    CHECK(sum({precision.smallest(), precision.smallest()}) == 2 * precision.smallest());
  }
}

TEST_CASE("The reference and the checker read every 16-bit pattern alike") {
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    Array all(dtype, {1, 1, 256, 256});
    for (size_t i = 0; i < all.bytes.size(); ++i) all.bytes[i] = static_cast<std::byte>(i / 2 >> (i % 2 * 8));
    const Numbers given = all.numbers();
    const Numbers scaled = Target().values("conv2d", {all, filled({1, 1, 1, 1}, 0.75, dtype)});
    int wrong = 0;
    for (size_t i = 0; i < given.size(); ++i) {
      wrong += std::isnan(given[i]) ? !std::isnan(scaled[i])
                                    : scaled[i] != precision_of(dtype).round(0.75 * given[i]);
    }
    CHECK(wrong == 0);
  }
}

}  // namespace
}  // namespace kernels::tests
