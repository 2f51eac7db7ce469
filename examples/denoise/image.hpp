#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace denoise {

// Planes of red, green and blue, from 0 to 1.
struct Image {
  static constexpr int64_t kChannels = 3;

  int64_t height;
  int64_t width;
  std::vector<float> values = std::vector<float>(kChannels * height * width);

  float& at(int64_t channel, int64_t y, int64_t x) { return values[(channel * height + y) * width + x]; }
  float at(int64_t channel, int64_t y, int64_t x) const { return values[(channel * height + y) * width + x]; }
};

// A PNG or JPEG file, as RGB over white, turned as the camera was held.
Image read_image(const std::string& path);

// Throws if the file cannot be opened for writing. Leaves it as it was.
void check_writable(const std::string& path);

// Images of one size, side by side.
void write_png(const std::string& path, const std::vector<Image>& panels);

// In decibels, of the image clamped as a file would hold it.
double psnr(const Image& image, const Image& original);

}  // namespace denoise
