// What the host passes to the kernels. This text is both C++ and OpenCL C, so it has no include guard.

// A dense tensor with three spatial axes: an image, or a filter with its output channels for a batch.
typedef struct {
  long3 size;
  long batch;
  long channels;
  long channels_last;
} Image;

// A window that moves over `in` and gives `out`, whichever way the pass runs.
typedef struct {
  Image in;
  Image out;
  Image filter;
  long3 stride;
  long3 dilation;
  long3 pad_before;
  long3 pad_after;
  long groups;
  long adaptive;
  long counts_padding;
} Window;

// A tensor as [outer, extent, inner], whose lines run along the middle axis.
typedef struct {
  long extent;
  long inner;
} Lines;

// The sets of a norm.
typedef struct {
  Image image;
  long groups;
  long across_batch;
  long use_global_stats;
  long inverse_deviation;
  long unbiased_variance;
  float epsilon;
  float momentum;
} Sets;

// The strides of two factors are those between matrices, rows and columns.
typedef struct {
  long3 a;
  long3 b;
  long m;
  long n;
  long k;
} Product;

// Output o of an axis has the coordinate (o + shift) * multiplier / divisor + offset.
typedef struct {
  long in;
  long out;
  float shift;
  float multiplier;
  float divisor;
  float offset;
} Coordinates;

enum { kLinear, kFloor, kCeil, kHalfUp, kHalfDown };

typedef struct {
  Image in;
  Image out;
  Coordinates axes[3];
  long sampling;
} Resampling;

// The functions that a program may call, with their results for the arguments x, y and z.
// clang-format off
#define FUNCTIONS(ROW) \
  ROW(add, x + y) \
  ROW(subtract, x - y) \
  ROW(multiply, x * y) \
  ROW(divide, x / y) \
  ROW(negate, -x) \
  ROW(abs, fabs(x)) \
  ROW(maximum, y > x || isnan(y) ? y : x) \
  ROW(minimum, y < x || isnan(y) ? y : x) \
  ROW(select, x > 0 ? y : z) \
  ROW(relu, x < 0 ? 0 : x) \
  ROW(relu6, relu6(x)) \
  ROW(leaky_relu, x < 0 ? x * y : x) \
  ROW(sigmoid, sigmoid(x)) \
  ROW(tanh, tanh(x)) \
  ROW(swish, x * sigmoid(x)) \
  ROW(hardswish, x * (relu6(x + 3) / 6)) \
  ROW(gelu, x * normal_distribution(x)) \
  ROW(swish_derivative, sigmoid(x) * (sigmoid(-x) * x + 1)) \
  ROW(hardswish_derivative, x >= 3 ? 1 : x > -3 ? x / 3 + 0.5f : 0) \
  ROW(gelu_derivative, normal_distribution(x) + exp(x * x / -2) * 0.39894228f * x) \
  ROW(softplus, (x > 0 ? x : 0) + log1p(exp(-fabs(x)))) \
  ROW(exp, exp(x)) \
  ROW(expm1, expm1(x)) \
  ROW(log, log(x)) \
  ROW(sqrt, sqrt(x)) \
  ROW(erf, erf(x)) \
  ROW(sin, sin(x)) \
  ROW(cos, cos(x)) \
  ROW(pow, pow(x, y))
// clang-format on

#define ENUMERATOR(name, result) k_##name,
enum { FUNCTIONS(ENUMERATOR) kLoad, kConstant };

typedef struct {
  long strides[16];  // of a load, along the program's axes
  int code;          // a function, kLoad or kConstant
  int input;
  int arguments[3];
  float number;
} Instruction;

enum { kSum, kMean, kMaximum };

// A work item has one position on the axes that are not `looped`, and visits all positions on those that are.
typedef struct {
  long rank;
  long extents[16];
  long looped[16];
  long result_strides[16];
  long sum_strides[2][16];
  int length;
  int result;   // an instruction, or -1
  int sums[2];  // likewise
  int reduction;
  Instruction instructions[64];
} Program;

enum { kBool, kUint8, kInt8, kInt16, kInt32, kInt64, kFloat16, kBfloat16, kFloat32 };

typedef struct {
  long from;
  long to;
} Conversion;

// Two views of one shape.
typedef struct {
  long words_per_element;
  long rank;
  long extents[16];
  long from_strides[16];
  long to_strides[16];
} Views;
