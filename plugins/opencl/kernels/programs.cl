// Elementwise programs and reductions, which one interpreter runs.

float relu6(float x) { return x < 0 ? 0 : x > 6 ? 6 : x; }
float sigmoid(float x) { return 1 / (1 + exp(-x)); }
float normal_distribution(float x) { return erfc(x * -M_SQRT1_2_F) / 2; }

float apply(int code, float x, float y, float z) {
#define CASE(name, result) case k_##name: return result;
  switch (code) { FUNCTIONS(CASE) }
  return NAN;
}

long offset_of(const long* position, global const long* strides, long rank) {
  long offset = 0;
  for (long axis = 0; axis < rank; ++axis) offset += position[axis] * strides[axis];
  return offset;
}

// Spreads a number over the axes that are looped, or over the others. What is left says whether it was too large.
long place(global const Program* program, long number, bool looped, long* position) {
  for (long axis = program->rank - 1; axis >= 0; --axis) {
    if (program->looped[axis] != looped) continue;
    position[axis] = number % program->extents[axis];
    number /= program->extents[axis];
  }
  return number;
}

void interpret(global const Program* program, global const float** inputs, global float* result, global float** sums) {
  long position[16], terms = 0;
  float values[64] = {0}, largest = -INFINITY;
  Sum totals[2] = {{0, 0}, {0, 0}};
  place(program, get_global_id(0), false, position);
  for (; place(program, terms, true, position) == 0; ++terms) {
    for (int i = 0; i < program->length; ++i) {
      global const Instruction* own = &program->instructions[i];
      values[i] = own->code == kConstant ? own->number
                  : own->code == kLoad   ? inputs[own->input][offset_of(position, own->strides, program->rank)]
                                         : apply(own->code, values[own->arguments[0]], values[own->arguments[1]],
                                                 values[own->arguments[2]]);
    }
    if (program->result >= 0)
      result[offset_of(position, program->result_strides, program->rank)] = values[program->result];
    for (int i = 0; i < 2; ++i) {
      if (program->sums[i] >= 0) accumulate(&totals[i], values[program->sums[i]]);
    }
    if (program->reduction == kMaximum) largest = apply(k_maximum, largest, values[program->sums[0]], 0);
  }
  // The looped axes have come round to 0.
  for (int i = 0; i < 2; ++i) {
    if (program->sums[i] < 0) continue;
    sums[i][offset_of(position, program->sum_strides[i], program->rank)] =
        program->reduction == kMaximum ? largest : totals[i].value / (program->reduction == kMean ? terms : 1);
  }
}

KERNEL(elementwise)(INPUT(x0), INPUT(x1), INPUT(x2), INPUT(x3), INPUT(x4), INPUT(x5), INPUT(x6), INPUT(x7),
                    INPUT(x8), INPUT(x9), INPUT(x10), INPUT(x11), OUTPUT(out), OUTPUT(sum0), OUTPUT(sum1),
                    global const Program* program, long count) {
  global const float* inputs[] = {&AT(x0, 0), &AT(x1, 0), &AT(x2, 0), &AT(x3, 0), &AT(x4, 0),  &AT(x5, 0),
                                  &AT(x6, 0), &AT(x7, 0), &AT(x8, 0), &AT(x9, 0), &AT(x10, 0), &AT(x11, 0)};
  global float* sums[] = {&AT(sum0, 0), &AT(sum1, 0)};
  if (get_global_id(0) < count) interpret(program, inputs, &AT(out, 0), sums);
}

KERNEL(reduce)(INPUT(x), OUTPUT(out), global const Program* program, long count) {
  global const float* input = &AT(x, 0);
  global float* sum = &AT(out, 0);
  if (get_global_id(0) < count) interpret(program, &input, 0, &sum);
}
