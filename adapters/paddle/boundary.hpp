// What passes between the prebuilt adapter and glue.cpp, which is compiled on the user's machine against the
// installed Paddle. It needs the headers of neither side.
#pragma once

#include <cstddef>
#include <cstdint>

namespace kernels::paddle {

// A kernel's signature has one of these letters for each parameter, whatever the width of its numbers.
enum class Kind : char {
  tensor = 'T',
  optional_tensor = 't',
  tensors = 'V',
  output = 'O',
  outputs = 'W',
  ints = 'L',
  integer = 'I',
  flag = 'B',
  real = 'F',
  reals = 'R',
  dtype = 'D',
  text = 'S',
};

enum class Element : int32_t { float32, float64, float16, bfloat16, int32, int64, undefined, other };
inline constexpr int kFloatElements = 4;

struct Argument {
  Kind kind;
  const void* tensor;  // a phi::DenseTensor; null if it is absent or not wanted
  void* data;          // null if only its shape was kept, or if an output has no memory yet
  Element element;
  bool is_dense;
  const int64_t* ints;  // a list, or a tensor's shape
  const int64_t* strides;
  const double* reals;
  const Argument* tensors;
  size_t count;
  int64_t integer;
  double real;
  const char* text;
};

struct Invocation {
  const Argument* arguments;
  bool has_original;
  const void* context;  // a phi::CPUContext
  // Gives an output this shape and dtype, and returns its memory. It keeps memory that is large enough.
  void* (*allocate)(const void* context, const void* tensor, Element element, const int64_t* shape,
                    size_t rank);
};

struct Program;
struct Division;
struct PieceRun;

struct Adapter {
  // The number of the kernel with this name and signature, or -1.
  int (*find)(const char* name, const char* signature);
  // Returns null once it has computed the call, and otherwise why not. It may throw.
  const char* (*serve)(int kernel, const Invocation&);
  // Chooses and compiles the partitions of a predictor's program.
  Division (*divide)(const Program&);
  // It throws if an input is wrong.
  void (*run_piece)(const PieceRun&);
};

// glue.cpp exports it. Replaces all kernels and returns null, or changes nothing and names one that differs.
using Install = const char*(const Adapter&);
inline constexpr const char* kInstallSymbol = "libkernels_paddle_install";

}  // namespace kernels::paddle
