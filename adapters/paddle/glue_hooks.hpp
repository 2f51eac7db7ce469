// The entry points that take the place of a PHI kernel's. It is compiled with glue.cpp.
#pragma once

#include "glue_boxing.hpp"

namespace kernels::paddle {
namespace {

// Eager mode has keys of the second layout for the gradients of views.
constexpr std::array kLayouts{DataLayout::ALL_LAYOUT, DataLayout::STRIDED};
constexpr size_t kKeys = kFloatElements * kLayouts.size();

phi::KernelKey key_of(size_t index) {
  return {phi::Backend::CPU, kLayouts[index / kFloatElements], kDataTypes[index % kFloatElements]};
}

// Turns the float32 kernel's definition into one for a dtype that Paddle lacks. Beyond the first, tensors
// keep whatever dtype they have, since a norm's statistics stay float32.
void retype(phi::KernelArgsDef& definition, DataType dtype) {
  const auto change = [&](auto& tensors) {
    for (auto& tensor : tensors) {
      if (tensor.dtype == DataType::FLOAT32)
        tensor.dtype = &tensor == &tensors[0] ? dtype : DataType::UNDEFINED;
    }
  };
  change(definition.input_defs());
  change(definition.output_defs());
}

// A kernel that we replace, under one of its keys.
struct Slot {
  const char* name;
  int kernel;
  DataType dtype;
  void* original;
};
using Slots = std::array<Slot, kKeys>;

// The slot that this thread is entering through a KernelContext.
thread_local const Slot* entered_slot;

// Paddle calls a kernel through a typed pointer in eager mode, and through a KernelContext in a graph.
void replace(KeyMap& kernels, const std::array<void*, kKeys>& typed, void (*enter)(phi::KernelContext*),
             Slots& slots) {
  const phi::Kernel single = kernels.at(key_of(0));
  for (size_t key = 0; key < kKeys; ++key) {
    const auto found = kernels.find(key_of(key));
    if (found == kernels.end() && key >= kFloatElements) continue;
    const auto from_context = [slot = &slots[key], enter](phi::KernelContext* context) {
      entered_slot = slot;
      enter(context);
    };
    phi::Kernel ours = in_place_of(found == kernels.end() ? single : found->second, from_context, typed[key]);
    if (found == kernels.end()) {
      retype(*ours.mutable_args_def(), key_of(key).dtype());
    } else {
      slots[key].original = found->second.GetVariadicKernelFn<void*>();
    }
    kernels[key_of(key)] = ours;
  }
}

bool fill_slots(const char* name, const KeyMap& kernels, const std::string& signature,
                const phi::KernelArgsDef& declared, Slots& slots) {
  const int kernel = adapter.find(name, signature.c_str());
  for (size_t key = 0; key < kKeys; ++key) {
    slots[key] = {name, kernel, key_of(key).dtype(), nullptr};
    const auto found = kernels.find(key_of(key));
    if (found == kernels.end() ? key == 0 : !same_parameters(found->second.args_def(), declared))
      return false;
  }
  return kernel >= 0;
}

// What all kernels with these parameters share, which keeps the compile time short.
template <class... Parameter>
struct Caller {
  [[gnu::noinline]] static void call(const Slot& slot, const phi::CPUContext& context, Parameter... values) {
    const Boxed boxed[] = {Boxed(values)...};
    Argument arguments[sizeof...(values)];
    std::copy(std::begin(boxed), std::end(boxed), arguments);
    if (!serve(slot.kernel, slot.name, slot.dtype, {arguments, slot.original != nullptr, &context, allocate}))
      reinterpret_cast<void (*)(const phi::DeviceContext&, Parameter...)>(slot.original)(context, values...);
  }

  static void entered(const phi::CPUContext& context, Parameter... values) {
    call(*entered_slot, context, values...);
  }
  static constexpr auto kEnter = phi::KernelImpl<decltype(&entered), &entered>::Compute;

  [[gnu::noinline]] static bool matches(const char* name, const KeyMap& kernels, Slots& slots) {
    return fill_slots(name, kernels, signature_of<Parameter...>(), definition_of<Parameter...>(), slots);
  }
};

// `Id` tells apart the kernels that have one type.
template <int Id, class Function>
struct Hook;

template <int Id, class... Parameter>
struct Hook<Id, void (*)(const phi::CPUContext&, Parameter...)> {
  static inline Slots slots;

  template <size_t Key>
  static void typed(const phi::DeviceContext& context, Parameter... values) {
    Caller<Parameter...>::call(slots[Key], static_cast<const phi::CPUContext&>(context), values...);
  }

  template <size_t... Key>
  static std::array<void*, kKeys> entries(std::index_sequence<Key...> /*keys*/) {
    return {reinterpret_cast<void*>(typed<Key>)...};
  }

  static bool matches(const char* name, const KeyMap& kernels) {
    return Caller<Parameter...>::matches(name, kernels, slots);
  }
  static void install(KeyMap& kernels) {
    replace(kernels, entries(std::make_index_sequence<kKeys>()), Caller<Parameter...>::kEnter, slots);
  }
};

}  // namespace
}  // namespace kernels::paddle
