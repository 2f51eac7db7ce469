#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include "conformance/oracle.hpp"
#include "conformance/random.hpp"

namespace kernels::conformance {
namespace {

std::vector<double> generate_numbers(Random& random, Fill fill, DType dtype, size_t count, int64_t plane) {
  const double largest = precision_of(dtype).largest();
  const double smallest = precision_of(dtype).smallest();
  const auto integer = [&](int64_t low, int64_t high) {
    return static_cast<double>(random.between(low, high));
  };
  // Sums of float16 products must stay in its range.
  const auto wide = [&] {
    const int64_t exponent = dtype == DType::float16 ? random.between(-12, 2) : random.between(-14, 13);
    return std::ldexp(1 + random.unit(), static_cast<int>(exponent));
  };
  const double constant = fill == Fill::constant ? random.pick({0.1, 0.1, 0.3, 1.0 / 3, 0.7, 0.9}) : 0;
  const auto draw = [&]() -> double {
    switch (fill) {
      case Fill::integers:
        return integer(-3, 3);
      case Fill::positives:
        return 0.25 + random.unit();
      case Fill::negatives:
        return -0.25 - random.unit();
      case Fill::sparse:
        return random.percent(75) ? 0 : 0.25 + random.unit();
      case Fill::ties:
        return integer(-2, 1);
      case Fill::extremes:
        if (random.percent(75)) return integer(-2, 1);
        return random.pick(
            {kNaN, -kNaN, kInfinity, -kInfinity, -kInfinity, -0.0, largest, -largest, smallest});
      case Fill::lowest:
        return random.percent(90) ? -kInfinity : -largest;
      case Fill::subnormals:
        return integer(-20, 20) * smallest;
      case Fill::positions:
        return integer(0, plane - 1);
      case Fill::wide: {
        const double sign = random.pick({-1, -1, -1, 0, 1, 1, 1});
        return sign * wide();
      }
      case Fill::wide_positives:
        return wide();
      case Fill::impulses:
        return random.percent(98) ? 0 : 0.25 + random.unit();
      case Fill::constant:
        return constant;
      case Fill::large_subnormals:
        return std::ldexp(0.25 + 0.7 * random.unit(), precision_of(dtype).lowest_exponent);
      case Fill::offset:
        return (size_of(dtype) == 2 ? 16 : 1e4) + 3.5 * random.unit();
      case Fill::moderate:
        return (2 * random.unit() - 1) * std::ldexp(1, static_cast<int>(random.between(-12, 5)));
      default:
        const double value = 2 * random.unit() - 1;
        return value + (value < 0 ? -0x1p-6 : 0x1p-6);
    }
  };
  std::vector<double> numbers(count);
  std::ranges::generate(numbers, draw);
  for (int64_t left = fill == Fill::poisoned && count > 0 ? random.between(1, 4) : 0; left > 0; --left) {
    const int64_t last = std::ssize(numbers) - 1;
    const int64_t place = random.percent(80) ? random.between(0, last) : random.pick<int64_t>({0, last});
    numbers[place] = random.pick({kNaN, kInfinity, -kInfinity});
  }
  return numbers;
}

// Elements that share an address must hold one value.
void broadcast(const Operand& operand, Array& array) {
  if (!operand.is_broadcast()) return;
  Operand sources = operand;
  sources.strides = dense_strides(operand.shape);
  for (size_t axis = 0; axis < operand.shape.size(); ++axis) {
    if (operand.strides[axis] == 0) sources.strides[axis] = 0;
  }
  const size_t size = size_of(array.dtype);
  std::byte* element = array.bytes.data();
  for (const int64_t source : sources.offsets()) {
    std::memmove(element, &array.bytes[source * size], size);
    element += size;
  }
}

Array generate_array(Random& random, const Operand& operand, int64_t plane) {
  Array array(operand.dtype, operand.shape);
  if (operand.fill == Fill::bits) {
    const uint64_t kept = operand.dtype == DType::bool_ ? 0x0101010101010101U : ~uint64_t{0};
    for (size_t i = 0; i < array.bytes.size(); i += sizeof kept) {
      const uint64_t word = random.bits() & kept;
      std::memcpy(&array.bytes[i], &word, std::min(sizeof word, array.bytes.size() - i));
    }
  } else {
    const Fill fill =
        operand.fill == Fill::reals && !is_floating(operand.dtype) ? Fill::integers : operand.fill;
    array = {operand.dtype, operand.shape,
             generate_numbers(random, fill, operand.dtype, array.count(), plane)};
  }
  broadcast(operand, array);
  return array;
}

void damage(Random& random, const Case& drawn, const Operand& operand, Array& array) {
  std::vector<double> positions = array.numbers();
  const auto plane = static_cast<double>(drawn.plane);
  for (double& position : positions) {
    if (drawn.damage == Damage::skipped && random.percent(20)) position = -1;
    if (drawn.damage == Damage::scrambled) position = static_cast<double>(random.between(0, drawn.plane - 1));
  }
  if (drawn.damage == Damage::outside) {
    // 2^32 is a valid index to a kernel that narrows it. Only element 0 survives every broadcast.
    const double far = operand.dtype == DType::int64 ? 0x1p32 : 0x1p31 - 1;
    const int64_t place = operand.is_broadcast() ? 0 : random.between(0, std::ssize(positions) - 1);
    positions[place] = random.pick({plane, plane, -2.0, far, -0x1p31});
  }
  array = {operand.dtype, operand.shape, positions};
  broadcast(operand, array);
}

void replace(const Replacements& replacements, const Operand& operand, Array& array) {
  std::vector<double> numbers = array.numbers();
  for (const auto& [position, value] : replacements.values) numbers[position] = value;
  array = {operand.dtype, operand.shape, numbers};
  broadcast(operand, array);
}

Array run_forward(const Runtime& runtime, const Case& drawn, Array& x, const Operand& operand) {
  Array result(operand.dtype, operand.shape);
  std::vector<Tensor> outputs(operand.fill == Fill::forward_mask ? 1 : 0);
  const KernelsSchema& forward = *drawn.forward;
  while (operand.fill == Fill::statistics && !operand.has_role(forward.output_meanings[outputs.size()].role))
    outputs.emplace_back();
  outputs.push_back(result.tensor());
  runtime.op(forward.name, "reference").run({x.tensor()}, outputs, drawn.forward_attrs);
  return result;
}

}  // namespace

Arrays make_inputs(const Runtime& runtime, const Case& drawn, const Replacements& replacements) {
  Random random(drawn.data_seed);
  Arrays arrays;
  for (const auto& operand : drawn.inputs) {
    Array& array = arrays.emplace_back();
    if (!operand) continue;
    array = operand->is_derived() ? run_forward(runtime, drawn, arrays[0], *operand)
                                  : generate_array(random, *operand, drawn.plane);
    if (replacements.input == arrays.size() - 1 && !replacements.values.empty()) {
      replace(replacements, *operand, array);
    }
    const bool is_index = operand->fill == Fill::forward_mask || operand->fill == Fill::positions;
    if (is_index && drawn.damage != Damage::none) damage(random, drawn, *operand, array);
  }
  return arrays;
}

}  // namespace kernels::conformance
