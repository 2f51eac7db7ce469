// Tables that are wrong, older or newer than the host, and plugins whose functions fail.
#include <cstring>

#include "support.hpp"

namespace kernels::test {
namespace {

void infer_same(const plugin::Problem& problem, KernelsShape* outputs) {
  outputs[0].rank = problem.input(0).ndim;
  std::copy_n(problem.input(0).shape, outputs[0].rank, outputs[0].extents);
}

// A sound plugin with one of everything, for a test to spoil.
struct Parts {
  KernelsTensorSpec input = plugin::tensor_spec("x", "");
  KernelsTensorSpec output = plugin::tensor_spec("out", "");
  KernelsAttrSpec attr = plugin::attr_spec("amount", KERNELS_ATTR_INT, "1", "");
  KernelsSchema schema = plugin::schema("novel", "", {&input, 1}, {&output, 1}, {&attr, 1});
  KernelsOp op = plugin::op<infer_same>(schema);
  KernelsBackend backend = plugin::backend("second");
  std::array<KernelsKernel, 2> kernels{stub("new.add", "add", 1), stub("new.novel", "novel")};
  KernelsPlugin table = plugin::table("new", "1", kernels, {&backend, 1}, {&op, 1});
};

Parts& new_parts() { return *keep(std::make_unique<Parts>()); }

Runtime toy_runtime() {
  return runtime_with(
      {table_of("old", {stub("old.add", "add")}, {plugin::backend("toy", KERNELS_CLAIMS_DEVICE)})});
}

Runtime runtime_of(const Parts& parts) {
  Runtime runtime = toy_runtime();
  runtime.load_plugin(plugin_file(&parts.table));
  return runtime;
}

Error error_of_call(const Runtime& runtime) {
  return error_of([&] { runtime.op("novel")({runtime.zeros({2}, DType::float32)}); });
}

void check_refused(const char* reason, void (*spoil)(Parts&)) {
  INFO(reason);
  Parts& parts = new_parts();
  spoil(parts);
  const Runtime runtime = toy_runtime();
  const size_t ops = runtime.ops().size();
  const fs::path file = plugin_file(&parts.table);
  for (int attempt = 0; attempt < 2; ++attempt) {
    CHECK(error_of([&] { runtime.load_plugin(file); }).status() == KERNELS_BAD_PLUGIN);
  }
  REQUIRE(runtime.plugins().size() == 2);
  CHECK(runtime.plugins()[1].path == file);
  CHECK_THAT(runtime.plugins()[1].refusal, ContainsSubstring(reason));
  CHECK(runtime.ops().size() == ops);
  CHECK(runtime.backends().size() == 1);
  CHECK(runtime.kernels().size() == 1);
}

// The structs as another version of the header lays them out. What lies past a short one is not zero.
template <class T>
const T* resized(const T* items, size_t count, size_t size) {
  std::vector<char>& bytes = keep(std::vector<char>(count * size + sizeof(T), '\x5a'));
  for (size_t i = 0; i < count; ++i) {
    std::memcpy(&bytes[i * size], &items[i], std::min(size, sizeof(T)));
    std::memcpy(&bytes[i * size], &size, sizeof size);
  }
  return reinterpret_cast<const T*>(bytes.data());
}

TEST_CASE("a sound plugin adds its op, backend and kernels") {
  const Runtime runtime = runtime_of(new_parts());
  CHECK(runtime.backends().size() == 2);
  CHECK(runtime.kernels().size() == 3);
  CHECK(runtime.schema("novel").attrs[0].name == std::string("amount"));
  CHECK(error_of_call(runtime).status() == KERNELS_OK);
}

TEST_CASE("a table that is wrong in itself registers nothing") {
  check_refused("ABI 2.0, but this host has ABI 1.", [](Parts& p) {
    p.table.abi_major = 2;
    p.table.abi_minor = 0;
  });
  check_refused("ABI 0.0", [](Parts& p) { p.table = {}; });
  check_refused("struct_size of 16", [](Parts& p) { p.table.struct_size = 16; });
  check_refused("struct_size of 0", [](Parts& p) { p.kernels[0].struct_size = 0; });
  check_refused("differ in struct_size", [](Parts& p) { p.kernels[1].struct_size = 0; });
  check_refused("the plugin has no name", [](Parts& p) { p.table.name = nullptr; });
  check_refused("printable ASCII", [](Parts& p) { p.kernels[1].name = "two\nlines"; });
  check_refused("kernels are null", [](Parts& p) { p.table.kernels = nullptr; });
  check_refused("the limit is", [](Parts& p) { p.table.num_kernels = SIZE_MAX; });
  check_refused("new.novel has a null run", [](Parts& p) { p.kernels[1].run = nullptr; });
  check_refused("names no op", [](Parts& p) { p.kernels[1].op = nullptr; });
  check_refused("unknown layout 3", [](Parts& p) { p.kernels[1].layout = 3; });
  check_refused("no dtype", [](Parts& p) { p.kernels[1].dtypes = 0; });
  check_refused("no device type", [](Parts& p) { p.backend.device_type = 0; });
  check_refused("one of allocate", [](Parts& p) { p.backend.device_type = kDLExtDev; });
  check_refused("create_stream", [](Parts& p) { p.backend.destroy_stream = [](int32_t, void*) {}; });
  check_refused("infer function is null", [](Parts& p) { p.op.infer = nullptr; });
  check_refused("schemas are null", [](Parts& p) { p.op.schema = nullptr; });
  check_refused("an input and an output", [](Parts& p) { p.schema.num_outputs = 0; });
  check_refused("like input 1", [](Parts& p) { p.output.like = 1; });
  check_refused("unknown kind", [](Parts& p) { p.attr.kind = 0; });
  check_refused("amount", [](Parts& p) { p.attr.default_value = "many"; });
}

TEST_CASE("a table that does not fit what is loaded registers nothing") {
  check_refused("\"conv2d\"?", [](Parts& p) { p.kernels[1].op = "conv2D"; });
  check_refused("unknown backend", [](Parts& p) { p.kernels[1].backend = "third"; });
  check_refused("already defined by plugin old", [](Parts& p) { p.backend.name = "TOY"; });
  check_refused("has claimed", [](Parts& p) { p.backend.flags = KERNELS_CLAIMS_DEVICE; });
  check_refused("op conv2d is already defined", [](Parts& p) { p.schema.name = "conv2d"; });
  check_refused("the gradient of novel", [](Parts& p) { p.schema.gradient = "novel_grad"; });
  check_refused("ties with kernel old.add of plugin old", [](Parts& p) { p.kernels[0].priority = 0; });
  check_refused("ties with kernel new.add", [](Parts& p) { p.kernels[1] = stub("again", "add", 1); });
}

TEST_CASE("a plugin whose start-up fails registers nothing") {
  check_refused("start-up failed: no licence", [](Parts& p) {
    p.table.start = [](const KernelsHost*, KernelsMessage* why) {
      return kernels_fail(why, KERNELS_FAILED, "no licence");
    };
  });
  check_refused("start-up failed: thrown", [](Parts& p) {
    p.table.start = [](const KernelsHost*, KernelsMessage*) -> KernelsStatus {
      throw std::runtime_error("thrown");
    };
  });
}

TEST_CASE("longer structs from a newer minor version are read as far as they are known") {
  Parts& p = new_parts();
  p.table.abi_minor = KERNELS_ABI_MINOR + 1;
  p.kernels[1].dtypes |= KERNELS_DTYPE_BIT(KERNELS_DTYPE_END);
  p.schema.inputs = resized(&p.input, 1, sizeof p.input + 8);
  p.schema.attrs = resized(&p.attr, 1, sizeof p.attr + 8);
  p.op.schema = resized(&p.schema, 1, sizeof p.schema + 8);
  p.table.ops = resized(&p.op, 1, sizeof p.op + 8);
  p.table.backends = resized(&p.backend, 1, sizeof p.backend + 8);
  p.table.kernels = resized(p.kernels.data(), 2, sizeof(KernelsKernel) + 24);
  const Runtime runtime = toy_runtime();
  runtime.load_plugin(plugin_file(resized(&p.table, 1, sizeof p.table + 8)));
  CHECK(runtime.dtypes("novel") == std::vector{DType::float32});
  CHECK(error_of_call(runtime).status() == KERNELS_OK);
}

TEST_CASE("the fields that shorter structs lack count as zero") {
  Parts& p = new_parts();
  p.schema.attrs = resized(&p.attr, 1, offsetof(KernelsAttrSpec, choices));
  p.op.schema = resized(&p.schema, 1, offsetof(KernelsSchema, gradient));
  p.table.backends = resized(&p.backend, 1, offsetof(KernelsBackend, probe));
  p.table.kernels = resized(p.kernels.data(), 2, offsetof(KernelsKernel, release));
  const Runtime runtime = toy_runtime();
  runtime.load_plugin(plugin_file(resized(&p.table, 1, offsetof(KernelsPlugin, start))));
  CHECK(runtime.probe("second").available);
  CHECK(error_of_call(runtime).status() == KERNELS_OK);
}

void check_fails(const char* message, void (*spoil)(Parts&)) {
  Parts& parts = new_parts();
  spoil(parts);
  const Error error = error_of_call(runtime_of(parts));
  CHECK(error.status() == KERNELS_FAILED);
  CHECK_THAT(error.what(), ContainsSubstring("novel") && ContainsSubstring(message));
}

TEST_CASE("what a plugin throws or returns becomes an error that names it") {
  using Status = KernelsStatus;
  check_fails("kernel new.novel: thrown", [](Parts& p) {
    p.kernels[1].run = [](auto, auto, auto) -> Status { throw std::runtime_error("thrown"); };
  });
  // NOLINTBEGIN(bugprone-std-exception-baseclass): a plugin may throw anything
  check_fails("kernel new.novel: an exception of unknown type",
              [](Parts& p) { p.kernels[1].prepare = [](auto, auto, auto) -> Status { throw 7; }; });
  // NOLINTEND(bugprone-std-exception-baseclass)
  check_fails("no reason given", [](Parts& p) { p.kernels[1].run = [](auto, auto, auto) { return -1; }; });
  check_fails("too late", [](Parts& p) {
    p.kernels[1].run = [](auto, auto, auto why) { return kernels_fail(why, KERNELS_DECLINED, "too late"); };
  });
  check_fails("xxxx", [](Parts& p) {
    p.kernels[1].run = [](auto, auto, auto why) -> Status {
      std::memset(why->text, 'x', sizeof why->text);
      return KERNELS_FAILED;
    };
  });
  check_fails("thrown", [](Parts& p) {
    p.op.infer = [](auto, auto, auto) -> Status { throw std::runtime_error("thrown"); };
  });
  check_fails("no valid shape for out",
              [](Parts& p) { p.op.infer = [](auto, auto, auto) -> Status { return KERNELS_OK; }; });
}

TEST_CASE("a kernel's state is released once, after its plan, even if that throws") {
  static int releases = 0;
  Parts& parts = new_parts();
  parts.kernels[1].prepare = [](auto, auto prepared, auto) -> KernelsStatus {
    prepared->state = &releases;
    return KERNELS_OK;
  };
  parts.kernels[1].release = [](void* state) {
    ++*static_cast<int*>(state);
    throw std::runtime_error("thrown");
  };
  {
    const Plan plan = runtime_of(parts).op("novel").prepare({descriptor({2})});
    CHECK(releases == 0);
  }
  CHECK(releases == 1);
}

TEST_CASE("a backend without its device is listed, and says why it cannot run") {
  Parts& parts = new_parts();
  parts.kernels[1].backend = "second";
  parts.backend.probe = [](KernelsMessage* why) { return kernels_fail(why, KERNELS_UNAVAILABLE, "no card"); };
  const Runtime runtime = runtime_of(parts);
  CHECK(runtime.dtypes("novel", "second") == std::vector{DType::float32});
  CHECK_FALSE(runtime.probe("second").available);
  const Error error = error_of([&] { runtime.op("novel", "second").prepare({descriptor({2})}); });
  CHECK(error.status() == KERNELS_UNAVAILABLE);
  CHECK_THAT(error.what(), ContainsSubstring("no card"));
}

}  // namespace
}  // namespace kernels::test
