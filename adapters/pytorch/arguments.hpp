// The boxed arguments of one call of an aten op.
#pragma once

#include <bit>
#include <string_view>

#include "adapters/pytorch/tensor.hpp"

namespace kernels::pytorch {

// A signature has one of these letters for each argument.
enum Kind : char {
  kTensor = 'T',
  kWrittenTensor = 'W',
  kInts = 'L',
  kMask = 'M',
  kInteger = 'I',
  kBool = 'B',
  kReal = 'F',
  kText = 'S',
  // A small letter marks an optional argument.
  kOptionalTensor = 't',
  kOptionalInts = 'l',
  kOptionalInteger = 'i',
  kOptionalReal = 'f',
};

inline constexpr size_t kMostResults = 4;

// Owns the arguments on the stack.
class Arguments {
 public:
  Arguments(const Word* stack, std::string_view signature) : stack_(stack), signature_(signature) {}
  Arguments(const Arguments&) = delete;
  Arguments& operator=(const Arguments&) = delete;
  ~Arguments();

  size_t size() const { return signature_.size(); }
  bool is_none(size_t i) const { return is_optional(i) && stack_[i] == 0; }
  // What the argument is if it is not None.
  Kind kind(size_t i) const { return static_cast<Kind>(signature_[i] & ~kCaseBit); }

  TensorHandle handle(size_t i) const { return reinterpret_cast<TensorHandle>(word(i)); }
  View optional_tensor(size_t i) const { return view_of(handle(i)); }
  View tensor(size_t i) const;
  int64_t integer(size_t i) const { return static_cast<int64_t>(word(i)); }
  bool flag(size_t i) const { return (word(i) & 0xFFU) != 0; }
  double real(size_t i) const { return std::bit_cast<double>(word(i)); }
  std::string_view text(size_t i) const;

  size_t length(size_t i) const;
  int64_t item(size_t i, size_t position) const;
  Ints ints(size_t i) const;
  // A list with an entry for each of `axes` axes, or one for all.
  Ints per_axis(size_t i, size_t axes) const;
  std::array<bool, 3> mask(size_t i) const;
  // Which of three gradients are wanted. Declines if none is.
  std::array<bool, 3> output_mask(size_t i) const;

 private:
  static constexpr char kCaseBit = 'a' ^ 'A';

  bool is_optional(size_t i) const { return (signature_[i] & kCaseBit) != 0; }
  Word word(size_t i) const {
    return is_optional(i) && stack_[i] != 0 ? *reinterpret_cast<const Word*>(stack_[i]) : stack_[i];
  }
  ListHandle list(size_t i) const { return reinterpret_cast<ListHandle>(word(i)); }

  const Word* stack_;
  std::string_view signature_;
};

}  // namespace kernels::pytorch
