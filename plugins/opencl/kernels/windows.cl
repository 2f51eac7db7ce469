// Convolution and pooling. Each work item computes one element of the output.

// The points first + unflatten(k, size), for k < volume(size).
typedef struct {
  long3 first;
  long3 size;
} Box;

Box box_between(long3 first, long3 end) {
  const Box box = {first, max(end - first, (long3)0)};
  return box;
}

// ceil(a / b), or 0 where that is negative.
long3 steps_to(long3 a, long3 b) { return select((long3)0, (a - 1) / b + 1, a > 0); }

// The j < count for which start + j * step lies in [0, extent).
Box inside(long3 start, long3 step, long3 count, long3 extent) {
  return box_between(steps_to(-start, step), min(count, steps_to(extent - start, step)));
}

// Output o reads origin + t * dilation, for each of its taps t.
long3 origin_of(const Window* w, long3 o) {
  return w->adaptive ? o * w->in.size / w->out.size : o * w->stride - w->pad_before;
}

Box taps_of(const Window* w, long3 o) {
  const long3 origin = origin_of(w, o);
  if (w->adaptive) return box_between(0, steps_to((o + 1) * w->in.size, w->out.size) - origin);
  return inside(origin, w->dilation, w->filter.size, w->in.size);
}

// The outputs whose windows span input i. A dilated window may still step over it.
Box windows_over(const Window* w, long3 i) {
  if (w->adaptive) return box_between(i * w->out.size / w->in.size, steps_to((i + 1) * w->out.size, w->in.size));
  const long3 span = (w->filter.size - 1) * w->dilation + 1;
  return inside(span - 1 - w->pad_before - i, w->stride, w->out.size, span);
}

float divisor_of(const Window* w, long3 o) {
  const long3 padded = w->pad_before + w->in.size + w->pad_after;
  const Box taps = w->counts_padding ? inside(o * w->stride, w->dilation, w->filter.size, padded) : taps_of(w, o);
  return (float)taps.size.x * (float)taps.size.y * (float)taps.size.z;
}

KERNEL(conv_forward)(INPUT(input), INPUT(filter), OUTPUT(out), Window w, long count) {
  const long i = get_global_id(0);
  if (i >= count) return;
  const Place o = place_of(w.out, i);
  const long first_channel = o.c / (w.out.channels / w.groups) * w.filter.channels;
  const Box taps = taps_of(&w, o.at);
  Sum sum = {0, 0};
  for (long k = 0; k < volume(taps.size); ++k) {
    const long3 tap = taps.first + unflatten(k, taps.size);
    const long3 at = origin_of(&w, o.at) + tap * w.dilation;
    for (long c = 0; c < w.filter.channels; ++c) {
      accumulate(&sum, AT(input, position_of(w.in, o.n, first_channel + c, at)) *
                           AT(filter, position_of(w.filter, o.c, c, tap)));
    }
  }
  AT(out, i) = sum.value;
}

KERNEL(conv_input_grad)(INPUT(out_grad), INPUT(filter), OUTPUT(input_grad), Window w, long count) {
  const long i = get_global_id(0);
  if (i >= count) return;
  const Place x = place_of(w.in, i);
  const long group_out = w.out.channels / w.groups;
  const long first_channel = x.c / w.filter.channels * group_out;
  const Box outputs = windows_over(&w, x.at);
  Sum sum = {0, 0};
  for (long k = 0; k < volume(outputs.size); ++k) {
    const long3 o = outputs.first + unflatten(k, outputs.size);
    const long3 distance = x.at - origin_of(&w, o);
    if (any(distance % w.dilation != 0)) continue;
    const long3 tap = distance / w.dilation;
    for (long c = first_channel; c < first_channel + group_out; ++c) {
      accumulate(&sum, AT(out_grad, position_of(w.out, x.n, c, o)) *
                           AT(filter, position_of(w.filter, c, x.c % w.filter.channels, tap)));
    }
  }
  AT(input_grad, i) = sum.value;
}

KERNEL(conv_filter_grad)(INPUT(input), INPUT(out_grad), OUTPUT(filter_grad), Window w, long count) {
  const long i = get_global_id(0);
  if (i >= count) return;
  const Place tap = place_of(w.filter, i);
  const long channel = tap.n / (w.out.channels / w.groups) * w.filter.channels + tap.c;
  const long3 start = tap.at * w.dilation - w.pad_before;
  const Box outputs = inside(start, w.stride, w.out.size, w.in.size);
  Sum sum = {0, 0};
  for (long k = 0; k < volume(outputs.size); ++k) {
    const long3 o = outputs.first + unflatten(k, outputs.size);
    for (long n = 0; n < w.in.batch; ++n) {
      accumulate(&sum, AT(input, position_of(w.in, n, channel, start + o * w.stride)) *
                           AT(out_grad, position_of(w.out, n, tap.n, o)));
    }
  }
  AT(filter_grad, i) = sum.value;
}

KERNEL(pool_avg)(INPUT(x), OUTPUT(out), Window w, long count) {
  const long i = get_global_id(0);
  if (i >= count) return;
  const Place o = place_of(w.out, i);
  const Box taps = taps_of(&w, o.at);
  const long3 origin = origin_of(&w, o.at);
  Sum sum = {0, 0};
  for (long k = 0; k < volume(taps.size); ++k) {
    const long3 at = origin + (taps.first + unflatten(k, taps.size)) * w.dilation;
    accumulate(&sum, AT(x, position_of(w.in, o.n, o.c, at)));
  }
  AT(out, i) = volume(taps.size) == 0 ? 0 : sum.value / divisor_of(&w, o.at);
}

KERNEL(pool_avg_grad)(INPUT(out_grad), OUTPUT(x_grad), Window w, long count) {
  const long i = get_global_id(0);
  if (i >= count) return;
  const Place x = place_of(w.in, i);
  const Box outputs = windows_over(&w, x.at);
  Sum sum = {0, 0};
  for (long k = 0; k < volume(outputs.size); ++k) {
    const long3 o = outputs.first + unflatten(k, outputs.size);
    if (any((x.at - origin_of(&w, o)) % w.dilation != 0)) continue;
    accumulate(&sum, AT(out_grad, position_of(w.out, x.n, x.c, o)) / divisor_of(&w, o));
  }
  AT(x_grad, i) = sum.value;
}

// The first maximum wins, or the first NaN.
KERNEL(pool_max)(INPUT(x), OUTPUT(out), global int* mask, long mask_offset, Window w, long count) {
  const long i = get_global_id(0);
  if (i >= count) return;
  const Place o = place_of(w.out, i);
  const Box taps = taps_of(&w, o.at);
  float largest = -INFINITY;
  long winner = -1;
  for (long k = 0; k < volume(taps.size); ++k) {
    const long3 at = origin_of(&w, o.at) + (taps.first + unflatten(k, taps.size)) * w.dilation;
    const float value = AT(x, position_of(w.in, o.n, o.c, at));
    if (k > 0 && (isnan(largest) || value <= largest)) continue;
    largest = value;
    winner = flatten(at, w.in.size);
  }
  if (out) AT(out, i) = largest;
  if (mask) AT(mask, i) = winner;
}

KERNEL(pool_mask_grad)(global const int* mask, long mask_offset, INPUT(out_grad), OUTPUT(x_grad), Window w,
                       long count) {
  const long i = get_global_id(0);
  if (i >= count) return;
  const Place x = place_of(w.in, i);
  const Box outputs = windows_over(&w, x.at);
  Sum sum = {0, 0};
  for (long k = 0; k < volume(outputs.size); ++k) {
    const long o = position_of(w.out, x.n, x.c, outputs.first + unflatten(k, outputs.size));
    if (AT(mask, o) == flatten(x.at, w.in.size)) accumulate(&sum, AT(out_grad, o));
  }
  AT(x_grad, i) = sum.value;
}
