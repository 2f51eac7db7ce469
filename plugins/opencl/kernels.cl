// Each kernel is named after its pass, and each work item computes one element of the output. The arguments are
// a buffer and an offset in elements for each tensor, a struct of arguments.h, and the number of elements.

// A compensated sum: a filter's gradient has too many terms for a plain float.
typedef struct {
  float value;
  float excess;
} Sum;

void accumulate(Sum* sum, float term) {
  const float corrected = term - sum->excess;
  const float next = sum->value + corrected;
  sum->excess = isfinite(next) ? (next - sum->value) - corrected : 0;
  sum->value = next;
}

typedef struct {
  long n;
  long c;
  long3 at;
} Place;

long volume(long3 size) { return size.x * size.y * size.z; }

long3 unflatten(long i, long3 size) { return (long3)(i / size.z / size.y, i / size.z % size.y, i % size.z); }

Place place_of(Image image, long i) {
  const long plane = volume(image.size);
  const Place place = {i / plane / image.channels, (image.channels_last ? i : i / plane) % image.channels,
                       unflatten((image.channels_last ? i / image.channels : i) % plane, image.size)};
  return place;
}

long position_of(Image image, long n, long c, long3 at) {
  const long plane = volume(image.size);
  const long pixel = (at.x * image.size.y + at.y) * image.size.z + at.z;
  return n * image.channels * plane + (image.channels_last ? pixel * image.channels + c : c * plane + pixel);
}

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

kernel void conv_forward(global const float* input, long input_offset, global const float* filter,
                         long filter_offset, global float* out, long out_offset, Window w, long count) {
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
      accumulate(&sum, input[input_offset + position_of(w.in, o.n, first_channel + c, at)] *
                           filter[filter_offset + position_of(w.filter, o.c, c, tap)]);
    }
  }
  out[out_offset + i] = sum.value;
}

kernel void conv_input_grad(global const float* out_grad, long out_offset, global const float* filter,
                            long filter_offset, global float* input_grad, long input_offset, Window w, long count) {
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
      accumulate(&sum, out_grad[out_offset + position_of(w.out, x.n, c, o)] *
                           filter[filter_offset + position_of(w.filter, c, x.c % w.filter.channels, tap)]);
    }
  }
  input_grad[input_offset + i] = sum.value;
}

kernel void conv_filter_grad(global const float* input, long input_offset, global const float* out_grad,
                             long out_offset, global float* filter_grad, long filter_offset, Window w, long count) {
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
      accumulate(&sum, input[input_offset + position_of(w.in, n, channel, start + o * w.stride)] *
                           out_grad[out_offset + position_of(w.out, n, tap.n, o)]);
    }
  }
  filter_grad[filter_offset + i] = sum.value;
}

kernel void bias_add(global const float* x, long x_offset, global const float* bias, long bias_offset,
                     global float* out, long out_offset, Channels shape, long count) {
  const long i = get_global_id(0);
  if (i < count) out[out_offset + i] = x[x_offset + i] + bias[bias_offset + i / shape.inner % shape.channels];
}

kernel void bias_grad(global const float* out_grad, long out_offset, global float* result, long result_offset,
                      Channels shape, long count) {
  const long c = get_global_id(0);
  if (c >= count) return;
  Sum sum = {0, 0};
  for (long outer = 0; outer < shape.outer; ++outer) {
    global const float* row = out_grad + out_offset + (outer * shape.channels + c) * shape.inner;
    for (long inner = 0; inner < shape.inner; ++inner) accumulate(&sum, row[inner]);
  }
  result[result_offset + c] = sum.value;
}

kernel void add(global const float* a, long a_offset, global const float* b, long b_offset, global float* out,
                long out_offset, Channels unused, long count) {
  const long i = get_global_id(0);
  if (i < count) out[out_offset + i] = a[a_offset + i] + b[b_offset + i];
}

kernel void pool_avg(global const float* x, long x_offset, global float* out, long out_offset, Window w,
                     long count) {
  const long i = get_global_id(0);
  if (i >= count) return;
  const Place o = place_of(w.out, i);
  const Box taps = taps_of(&w, o.at);
  const long3 origin = origin_of(&w, o.at);
  Sum sum = {0, 0};
  for (long k = 0; k < volume(taps.size); ++k) {
    const long3 at = origin + (taps.first + unflatten(k, taps.size)) * w.dilation;
    accumulate(&sum, x[x_offset + position_of(w.in, o.n, o.c, at)]);
  }
  out[out_offset + i] = volume(taps.size) == 0 ? 0 : sum.value / divisor_of(&w, o.at);
}

kernel void pool_avg_grad(global const float* out_grad, long out_offset, global float* x_grad, long x_offset,
                          Window w, long count) {
  const long i = get_global_id(0);
  if (i >= count) return;
  const Place x = place_of(w.in, i);
  const Box outputs = windows_over(&w, x.at);
  Sum sum = {0, 0};
  for (long k = 0; k < volume(outputs.size); ++k) {
    const long3 o = outputs.first + unflatten(k, outputs.size);
    if (any((x.at - origin_of(&w, o)) % w.dilation != 0)) continue;
    accumulate(&sum, out_grad[out_offset + position_of(w.out, x.n, x.c, o)] / divisor_of(&w, o));
  }
  x_grad[x_offset + i] = sum.value;
}

// Elements move as 16-bit words, so that every bit survives and one kernel serves each dtype.
kernel void strided_copy(global const ushort* x, long x_offset, global ushort* out, long out_offset, Views views,
                         long count) {
  long i = get_global_id(0);
  if (i >= count) return;
  for (long axis = views.rank - 1; axis >= 0; i /= views.extents[axis--]) {
    x_offset += i % views.extents[axis] * views.from_strides[axis];
    out_offset += i % views.extents[axis] * views.to_strides[axis];
  }
  const long words = views.words_per_element;
  for (long word = 0; word < words; ++word) out[out_offset * words + word] = x[x_offset * words + word];
}
