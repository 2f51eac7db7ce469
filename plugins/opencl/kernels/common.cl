// What the kernels share. Each kernel is named after its pass. Its arguments are a buffer and an offset in elements
// for each tensor, a struct of arguments.h, and the number of work items. An absent tensor's buffer is null.

// Resampling must round its coordinates as the host does.
#pragma OPENCL FP_CONTRACT OFF

// The prefix keeps a pass such as `normalize` apart from the built-in function of that name.
#define KERNEL(pass) kernel void run_##pass
#define INPUT(name) global const float* name, long name##_offset
#define OUTPUT(name) global float* name, long name##_offset
#define AT(name, i) name[name##_offset + (i)]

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

long flatten(long3 at, long3 size) { return (at.x * size.y + at.y) * size.z + at.z; }

long3 unflatten(long i, long3 size) { return (long3)(i / size.z / size.y, i / size.z % size.y, i % size.z); }

Place place_of(Image image, long i) {
  const long plane = volume(image.size);
  const Place place = {i / plane / image.channels, (image.channels_last ? i : i / plane) % image.channels,
                       unflatten((image.channels_last ? i / image.channels : i) % plane, image.size)};
  return place;
}

long position_of(Image image, long n, long c, long3 at) {
  const long plane = volume(image.size);
  const long pixel = flatten(at, image.size);
  return n * image.channels * plane + (image.channels_last ? pixel * image.channels + c : c * plane + pixel);
}
