// Copies and casts. Each work item moves one element.

// Elements move as 16-bit words, so that every bit survives and one kernel serves each dtype.
KERNEL(strided_copy)(global const ushort* x, long x_offset, global ushort* out, long out_offset, Views views,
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

// Rounds so that a later rounding to 16 bits is as right as a single one: an inexact result is made odd.
float round_to_odd(long whole) {
  const float towards_zero = convert_float_rtz(whole);
  return as_float(as_uint(towards_zero) | ((long)towards_zero != whole));
}

KERNEL(convert)(global const void* x, long x_offset, global void* out, long out_offset, Conversion types,
                long count) {
  const long i = get_global_id(0);
  if (i >= count) return;
  x_offset += i;
  out_offset += i;
  const bool is_float = types.from >= kFloat16;
  float real = 0;
  long whole = 0;
  switch (types.from) {
    case kBool: whole = ((global const uchar*)x)[x_offset] != 0; break;
    case kUint8: whole = ((global const uchar*)x)[x_offset]; break;
    case kInt8: whole = ((global const char*)x)[x_offset]; break;
    case kInt16: whole = ((global const short*)x)[x_offset]; break;
    case kInt32: whole = ((global const int*)x)[x_offset]; break;
    case kInt64: whole = ((global const long*)x)[x_offset]; break;
    case kFloat16: real = vload_half(x_offset, (global const half*)x); break;
    case kBfloat16: real = as_float((uint)((global const ushort*)x)[x_offset] << 16); break;
    default: real = ((global const float*)x)[x_offset];
  }
  if (!is_float) real = types.to == kFloat32 ? (float)whole : round_to_odd(whole);
  const uint bits = as_uint(real);
#define STORE(type) ((global type*)out)[out_offset] = !is_float ? (type)whole : isnan(real) ? 0 : convert_##type##_sat(real)
  switch (types.to) {
    case kBool: ((global uchar*)out)[out_offset] = real != 0; break;
    case kUint8: STORE(uchar); break;
    case kInt8: STORE(char); break;
    case kInt16: STORE(short); break;
    case kInt32: STORE(int); break;
    case kInt64: STORE(long); break;
    case kFloat16: vstore_half_rte(real, out_offset, (global half*)out); break;
    case kBfloat16: ((global ushort*)out)[out_offset] = isnan(real) ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16; break;
    default: ((global float*)out)[out_offset] = real;
  }
}
