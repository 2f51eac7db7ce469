// One call to check, drawn from a seed. It holds descriptors only, so drawing and planning one is cheap.
#pragma once

#include <algorithm>
#include <kernels/kernels.hpp>

#include "conformance/random.hpp"

namespace kernels::conformance {

// Which kind of cases to draw, and how to judge them. Each is a flag of `kernelctl check`.
struct Mode {
  bool large = false;           // sizes of real layers, for kernels that decline small ones
  bool strict = false;          // the accuracy contract of docs/use/operators.md
  bool corners = false;         // tiny extents, odd channels and wide padding
  bool allow_winograd = false;  // the option of that name, with what it gives up of the contract
  bool no_gradients = false;    // a plugin's gradient ops need not be the derivatives of their forward ops
};

// Everything that decides a case.
struct CaseId {
  std::string op;
  DType dtype = DType::float32;
  uint64_t seed = 0;
  int64_t index = 0;
  Mode mode{};
};

// What an input holds.
enum class Fill {
  reals,         // of either sign, none of them 0
  integers,      // from -3 to 3
  poisoned,      // reals, and a few NaNs and infinities
  positives,     // from 1/4 to 5/4
  negatives,     // the same, negated
  sparse,        // positives among many zeros
  ties,          // a few values, many times each
  extremes,      // ties, NaNs, infinities, signed zeros and the largest numbers
  lowest,        // mostly -inf
  subnormals,    // of either sign
  bits,          // any bit pattern
  forward_out,   // what the forward op writes
  forward_mask,  // likewise
  positions,     // any place in the plane, duplicates included
  statistics,    // the forward op's output of the same name
  // Only strict cases and elementwise ops have these.
  wide,              // of either sign and of any size over many orders of magnitude, with some zeros
  wide_positives,    // the same sizes, with no zeros
  impulses,          // a few positives, and otherwise zeros
  constant,          // one positive value, which no binary format holds exactly
  large_subnormals,  // positive, and large enough to keep most of their digits
  offset,            // reals, far from 0 for their spread
  moderate,          // of either sign, from tiny to 32, where the usual functions bend
};

// What is wrong with the mask or the indices.
enum class Damage {
  none,
  skipped,    // some are -1
  outside,    // one lies outside the plane: a host refuses the call, and a device skips it
  scrambled,  // they lie outside their windows: any result will do, but no access outside a tensor
};

// What the result owes the reference's.
enum class Accuracy {
  bits,           // a copy
  converted,      // a copy into another dtype, where any NaN stands for another
  values,         // a maximum: any NaN stands for another, and -0 for 0
  signed_values,  // likewise, but a zero has its sign
  exact_sums,     // of small integers
  sums,
  subnormal_sums,  // whose terms each lose digits, but must not be flushed to zero
  scaled,          // by what the family says of each result, such as the moments of its set
  unknown,         // of a plugin's own op
};

struct Tolerance {
  Accuracy accuracy = Accuracy::unknown;
  bool data_selects =
      false;  // the data chooses which terms are summed, as in a maximum, and is not itself a term
  bool has_powers = false;      // as an Lp norm has, whose infinities depend on the order of its steps
  bool is_convolution = false;  // which a device may compute by transforms that spread a NaN
  bool has_activation = false;  // other than the identity
  int more_roundings = 0;       // a bias, a residual, an activation or a second-order sum follows a pass
  bool is_matrix_product = false;
  bool has_coordinates = false;  // which are float32 unless the data is float64

  // Whether a vendor's library or the hardware's dot products may compute it.
  bool has_products() const { return is_convolution || is_matrix_product; }
  bool is_exact() const { return accuracy == Accuracy::bits || accuracy == Accuracy::converted; }
};

// One tensor of a call. The shape is the call's, so it follows `data_format`.
struct Operand {
  std::string name;
  DType dtype = DType::any;
  Shape shape;
  Shape strides;
  int64_t misalignment = 0;  // in elements, from an aligned address
  Fill fill = Fill::reals;
  bool summed = true;                   // its values are terms, as opposed to choosing which terms are summed
  bool has_data = true;                 // a shape-only input may have none
  std::optional<size_t> in_place_of{};  // the input whose memory an output is
  KernelsMeaning meaning{};

  bool has_role(KernelsRole role) const { return meaning.role == role; }
  int64_t size() const;
  bool is_derived() const {
    return fill == Fill::forward_out || fill == Fill::forward_mask || fill == Fill::statistics;
  }
  bool is_broadcast() const;
  // The offset of each element from the first, in elements and in row-major order.
  std::vector<int64_t> offsets() const;
};

// In schema order, with nothing for an absent input or an unwanted output.
using Operands = std::vector<std::optional<Operand>>;

// A strict case runs again, with a few values of one input replaced.
struct Outliers {
  size_t input;
  bool huge;  // finite numbers near the dtype's largest; otherwise NaNs and infinities
};

class Family;

struct Case {
  // A case with no tensors yet. It refers to the runtime's schemas.
  Case(const Runtime& runtime, CaseId identity);

  // A dense tensor for an input of the schema.
  Operand input(size_t index, DType dtype, const Shape& shape, Fill fill = Fill::reals) const;

  CaseId id;
  const KernelsSchema* schema;
  const KernelsSchema* forward;  // of the op that this one is the gradient of, `order` times over
  int order = 0;
  const Family* family;                // null for an op that a plugin defines
  Layout layout = Layout::ALL_LAYOUT;  // of the lookup
  Attrs attrs;
  Operands inputs;
  Operands outputs;
  Options options;

  Tolerance tolerance;
  Damage damage = Damage::none;
  int64_t plane = 0;    // that masks and indices point into
  Attrs forward_attrs;  // of the call that makes `out` and `mask`
  bool concurrent = false;
  uint64_t data_seed = 0;
  std::optional<Outliers> outliers{};

  // Whether the images' shapes end in their channels.
  bool has_channels_last() const {
    return std::ranges::any_of(attrs, [](const Attr& attr) {
      return attr.name == "data_format" && attr.text.size() > 2 && attr.text.ends_with('C');
    });
  }
  // Whether a result must depend on its own terms alone, and have an error that they bound.
  bool promises_locality() const {
    return id.mode.strict && !(id.mode.allow_winograd && tolerance.is_convolution);
  }
};

// Throws kernels::Error if the op is unknown, or if no call that it accepts could be drawn.
Case generate_case(const Runtime& runtime, const CaseId& id);

// A case of a built-in op for tensors that the caller has chosen, in strict mode. They may be empty
// descriptors. It has these outputs, laid out as the op infers them, or with no names the usual ones.
Case case_of(const Runtime& runtime, const std::string& op, const std::vector<Tensor>& inputs,
             const Attrs& attrs, const Options& options = {});

// Turns most dense images of floats into a slice of the channels, or a band of the rows, of a larger image.
void cut_from_larger_images(Random& random, Case& drawn);

// Counts what follows the sums of a case that has its inputs.
void count_roundings(Case& drawn);

// The call on one line, for people to read.
std::string describe(const Case& drawn);
std::string describe(const Case& drawn, const Outliers& outliers);
std::string to_text(const Shape& shape);

inline bool mentions(std::string_view text, std::string_view word) {
  return text.find(word) != std::string_view::npos;
}

bool has_input(const KernelsSchema& schema, KernelsRole role);
bool has_output(const KernelsSchema& schema, KernelsRole role);
// Null if the schema has no attribute of this name.
const KernelsAttrSpec* find_attr(const KernelsSchema& schema, std::string_view name);
// The value that the case gives an attribute, or else its default as text. It is empty if there is no such
// attribute.
Attr attr_of(const Case& drawn, const char* name);

// Null if no tensor of this name is present.
const Operand* find_operand(const Operands& operands, const std::string& name);

// Gives the case these outputs, or with no names the usual ones, as row-major tensors.
void infer_outputs(const Runtime& runtime, const std::vector<std::string>& names, Case& drawn);

std::vector<KernelsRule> rules_of(const KernelsSchema& schema, KernelsRuleKind kind);
bool is_run_time(const KernelsSchema& schema, const std::string& attr);

// Tensors with no data.
std::vector<Tensor> descriptors(const Operands& operands, DLDevice device);

}  // namespace kernels::conformance
