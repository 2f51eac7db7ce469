#include "core/src/plugin.hpp"

#include <algorithm>
#include <set>

#include "core/src/abi.hpp"
#include "core/src/host.hpp"
#include "core/src/plugin_op.hpp"
#include "core/src/status.hpp"
#include "ops/meanings.hpp"

namespace kernels::core {
namespace {

constexpr size_t kMostEntries = 100'000;
constexpr size_t kMostRules = 256;
constexpr size_t kLargestStruct = 4096;

// Reads an array of structs that may be shorter or longer than ours. Fields that they lack are zero.
template <class T>
std::vector<T> read_array(const T* first, size_t count, const char* what, size_t most = kMostEntries) {
  if (count == 0) return {};
  if (first == nullptr) refuse("its ", what, " are null");
  if (count > most) refuse("it has ", count, " ", what, "; the limit is ", most);
  const size_t size = first->struct_size;
  if (size < kLeastSize<T> || size > kLargestStruct || size % alignof(T) != 0) {
    refuse("its ", what, " have a struct_size of ", size, "; this host's is ", sizeof(T),
           ", and it needs at least ", kLeastSize<T>);
  }
  std::vector<T> items;
  for (size_t i = 0; i < count; ++i) {
    const auto* item = reinterpret_cast<const size_t*>(reinterpret_cast<const std::byte*>(first) + i * size);
    if (*item != size) refuse("its ", what, " differ in struct_size");
    items.push_back(resized<T>(item, size));
  }
  return items;
}

void check_name(const char* name, const char* what) {
  if (name == nullptr || *name == '\0') refuse(what, " has no name");
  const std::string_view text = name;
  if (std::any_of(text.begin(), text.end(), [](char c) { return c <= ' ' || c > '~'; })) {
    refuse(what, " is named ", quote(name), "; a name is printable ASCII without spaces");
  }
}

Backend read_backend(const KernelsBackend& given) {
  check_name(given.name, "a backend");
  Backend backend{given};
  if (given.device_type <= 0) refuse("backend ", given.name, " has no device type");
  if ((given.create_stream == nullptr) != (given.destroy_stream == nullptr)) {
    refuse("backend ", given.name, " needs both create_stream and destroy_stream, or neither");
  }
  if (backend.on_host()) {
    use_host_memory(backend);
  } else if (!given.allocate || !given.deallocate || !given.copy || !given.fill_zero || !given.synchronize) {
    refuse("backend ", given.name,
           " is on a device, but one of allocate, deallocate, copy, fill_zero and synchronize is null");
  }
  return backend;
}

void check_kernel(const KernelsKernel& kernel) {
  check_name(kernel.name, "a kernel");
  if (kernel.op == nullptr || kernel.backend == nullptr) {
    refuse("kernel ", kernel.name, " names no op or no backend");
  }
  if (kernel.run == nullptr) refuse("kernel ", kernel.name, " has a null run function");
  if (kernel.layout < KERNELS_ALL_LAYOUT || kernel.layout > KERNELS_NHWC) {
    refuse("kernel ", kernel.name, " has the unknown layout ", kernel.layout);
  }
  if (DTypeSet(kernel.dtypes).list().empty()) {
    refuse("kernel ", kernel.name, " has no dtype that this host knows");
  }
}

template <class Spec>
std::vector<Spec> read_specs(const Spec* first, size_t count, const char* what, size_t most) {
  std::vector<Spec> specs = read_array(first, count, what, most);
  std::set<std::string_view> names;
  for (Spec& spec : specs) {
    check_name(spec.name, cat("one of its ", what).c_str());
    if (!names.insert(spec.name).second) refuse("two of its ", what, " are named ", spec.name);
    if (spec.doc == nullptr) spec.doc = "";
  }
  return specs;
}

void read_lowering(const KernelsOp& given, ops::Op& op) {
  const ops::Names parts = ops::split(given.parts == nullptr ? "" : given.parts, "|");
  if ((given.lower == nullptr) != parts.empty()) refuse("it needs both `lower` and `parts`, or neither");
  if (parts.empty()) return;
  op.lower = std::bind_front(lower_in_plugin, given);
  op.needs = {parts};
  if (op.pass) op.main_parts = {parts.front()};
}

void read_op(const KernelsOp& given, ops::OpTable& table) {
  const KernelsSchema schema = read_array(given.schema, 1, "schemas")[0];
  check_name(schema.name, "an op");
  in_context(
      [&] { return cat("op ", schema.name); },
      [&] {
        if (given.infer == nullptr) refuse("its infer function is null");
        if (schema.num_inputs == 0 || schema.num_outputs == 0) {
          refuse("it needs an input and an output");
        }
        ops::Op op{.name = schema.name,
                   .doc = schema.doc == nullptr ? "" : schema.doc,
                   .inputs = read_specs(schema.inputs, schema.num_inputs, "inputs", KERNELS_MAX_TENSORS),
                   .outputs = read_specs(schema.outputs, schema.num_outputs, "outputs", KERNELS_MAX_TENSORS),
                   .attrs = read_specs(schema.attrs, schema.num_attrs, "attributes", KERNELS_MAX_ATTRS),
                   .infer = std::bind_front(infer_in_plugin, given),
                   .gradient = schema.gradient == nullptr ? "" : schema.gradient,
                   .pass = (schema.flags & KERNELS_OP_PASS) != 0,
                   .sees_empty = (schema.flags & KERNELS_OP_SEES_EMPTY) != 0};
        if (schema.num_rules > kMostRules)
          refuse("it has ", schema.num_rules, " rules; the limit is ", kMostRules);
        if (schema.num_rules > 0) {
          op.rules.assign(&required(schema.rules, "its list of rules"), schema.rules + schema.num_rules);
        }
        read_lowering(given, op);
        for (const KernelsTensorSpec& output : op.outputs) {
          if (static_cast<size_t>(output.like) >= op.inputs.size()) {
            refuse(output.name, " is like input ", output.like, ", which it lacks");
          }
        }
        for (const KernelsAttrSpec& attr : op.attrs) {
          if (attr.kind < KERNELS_ATTR_INT || attr.kind > KERNELS_ATTR_FLOATS) {
            refuse(attr.name, " has the unknown kind ", attr.kind);
          }
        }
        ops::add_op(table, std::move(op));
      });
}

}  // namespace

void Backend::wait_for_device(DLDevice device) const {
  call_plugin([&](KernelsMessage* why) {
    return synchronize_device != nullptr ? synchronize_device(device.device_id, why)
                                         : synchronize(device.device_id, nullptr, why);
  });
}

std::string Backend::check_available() const {
  if (probe == nullptr) return {};
  KernelsMessage message;
  const KernelsStatus status = try_plugin(message, probe);
  if (status == KERNELS_OUT_OF_MEMORY) throw_plugin_failure(status, message);
  if (status != KERNELS_OK) fail(KERNELS_UNAVAILABLE, "backend ", name, " cannot run: ", text_of(message));
  return text_of(message);
}

void read_table(const KernelsPlugin* table, Plugin& plugin) {
  if (table == nullptr) refuse("kernels_plugin() returned null");
  if (table->abi_major != KERNELS_ABI_MAJOR) {
    refuse("it is built for plugin ABI ", table->abi_major, ".", table->abi_minor, ", but this host has ABI ",
           int{KERNELS_ABI_MAJOR}, ".", int{KERNELS_ABI_MINOR});
  }
  const KernelsPlugin given = read_array(table, 1, "tables")[0];
  check_name(given.name, "the plugin");
  plugin.name = given.name;
  plugin.version = ops::escaped(given.version == nullptr ? "" : given.version);
  plugin.start = given.start;
  for (const KernelsBackend& backend : read_array(given.backends, given.num_backends, "backends")) {
    plugin.backends.push_back(read_backend(backend));
    plugin.backends.back().plugin = given.name;
  }
  for (const KernelsOp& op : read_array(given.ops, given.num_ops, "ops")) {
    read_op(op, plugin.ops);
  }
  ops::describe_ops(plugin.ops);
  for (const KernelsKernel& kernel : read_array(given.kernels, given.num_kernels, "kernels")) {
    check_kernel(kernel);
    plugin.kernels.push_back({kernel, given.name});
  }
}

}  // namespace kernels::core
