// Resampling and its gradient. Each work item computes one element of the output.

// An output is (1 - weight) times the input `first`, plus weight times the next.
typedef struct {
  long first;
  float weight;
} Taps;

Taps taps_along(Coordinates axis, long sampling, long position) {
  const float coordinate = ((float)position + axis.shift) * axis.multiplier / axis.divisor + axis.offset;
  Taps taps = {coordinate > 0 ? axis.in - 1 : 0, 0};
  if (!(coordinate > 0) || coordinate >= (float)(axis.in - 1)) return taps;
  taps.first = (long)coordinate;
  const float fraction = coordinate - (float)taps.first;
  if (sampling == kLinear) taps.weight = fraction;
  taps.first += sampling == kCeil ? fraction > 0 : sampling == kHalfUp ? fraction >= 0.5f : sampling == kHalfDown && fraction > 0.5f;
  return taps;
}

// The weight of an input in an output. It is 0 only if the output does not read the input.
float weight_of(const Resampling* r, long3 in, long3 out) {
  const long inputs[] = {in.x, in.y, in.z}, outputs[] = {out.x, out.y, out.z};
  float weight = 1;
  for (int axis = 0; axis < 3; ++axis) {
    const Taps taps = taps_along(r->axes[axis], r->sampling, outputs[axis]);
    weight *= inputs[axis] == taps.first ? 1 - taps.weight : inputs[axis] == taps.first + 1 ? taps.weight : 0;
  }
  return weight;
}

// The number of outputs whose first tap lies before an input.
long outputs_before(const Resampling* r, int axis, long input) {
  long low = 0;
  for (long high = r->axes[axis].out; low < high;) {
    const long middle = (low + high) / 2;
    if (taps_along(r->axes[axis], r->sampling, middle).first < input) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

long3 all_outputs_before(const Resampling* r, long3 in) {
  return (long3)(outputs_before(r, 0, in.x), outputs_before(r, 1, in.y), outputs_before(r, 2, in.z));
}

KERNEL(resample)(INPUT(x), OUTPUT(out), Resampling r, long count) {
  const long i = get_global_id(0);
  if (i >= count) return;
  const Place o = place_of(r.out, i);
  const long3 first = (long3)(taps_along(r.axes[0], r.sampling, o.at.x).first, taps_along(r.axes[1], r.sampling, o.at.y).first,
                              taps_along(r.axes[2], r.sampling, o.at.z).first);
  float sum = -0.0f;
  for (long k = 0; k < 8; ++k) {
    const long3 at = first + unflatten(k, 2);
    const float weight = weight_of(&r, at, o.at);
    if (weight != 0) sum += weight * AT(x, position_of(r.in, o.n, o.c, at));
  }
  AT(out, i) = sum;
}

KERNEL(resample_grad)(INPUT(out_grad), OUTPUT(x_grad), Resampling r, long count) {
  const long i = get_global_id(0);
  if (i >= count) return;
  const Place x = place_of(r.in, i);
  const long3 first = all_outputs_before(&r, x.at - 1), size = all_outputs_before(&r, x.at + 1) - first;
  Sum sum = {0, 0};
  for (long k = 0; k < volume(size); ++k) {
    const long3 o = first + unflatten(k, size);
    const float weight = weight_of(&r, x.at, o);
    if (weight != 0) accumulate(&sum, weight * AT(out_grad, position_of(r.out, x.n, x.c, o)));
  }
  AT(x_grad, i) = sum.value;
}
