#include "adapters/pytorch/original.hpp"

namespace kernels::pytorch {

void* find_original(std::string_view space, std::string_view op, const Signature& signature) {
  // A mangled name refers to earlier names by their position. A function type that returns at::cpu starts
  // with two names, as a function of at::`space` does, so its parameters are spelled the same.
  std::string_view parameters = signature.function_type->name();
  parameters.remove_prefix(std::string_view("FN2at3cpuE").size());
  parameters.remove_suffix(std::string_view("E").size());
  const auto counted = [](std::string_view name) { return std::to_string(name.size()).append(name); };
  return find_symbol(("_ZN2at" + counted(space) + counted(op) + "E").append(parameters).c_str());
}

void call_original(void* kernel, const Signature& signature, const Arguments& arguments,
                   std::span<TensorHandle> results) {
  const Returned returned = signature.call(kernel, arguments);
  for (size_t i = 0; i < results.size(); ++i) {
    // An undefined tensor holds no reference, so the returned one simply takes its place.
    results[i] = Tensor().release();
    *reinterpret_cast<at::Tensor*>(results[i]) = returned.last_first[results.size() - 1 - i];
  }
}

}  // namespace kernels::pytorch
