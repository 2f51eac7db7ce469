#include "image.hpp"

#include <png.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <stdexcept>

namespace denoise {
namespace {

constexpr uint64_t kMaxPixels = 128'000'000;
constexpr int64_t kGap = 4;

float clamped(float value) { return std::clamp(value, 0.0F, 1.0F); }

}  // namespace

Image read_png(const std::string& path) {
  png_image png{.version = PNG_IMAGE_VERSION};
  const std::unique_ptr<png_image, decltype(&png_image_free)> closer(&png, png_image_free);
  const auto check = [&](bool good, const char* reason) {
    if (!good) throw std::runtime_error("cannot read " + path + ": " + reason);
  };

  check(png_image_begin_read_from_file(&png, path.c_str()), png.message);
  check(uint64_t{png.width} * png.height <= kMaxPixels, "it has more than 128 megapixels");
  png.format = PNG_FORMAT_RGB;
  png.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;  // libpng would take 16-bit values as linear, and wash them out
  const png_color white{255, 255, 255};
  std::vector<png_byte> bytes(PNG_IMAGE_SIZE(png));
  check(png_image_finish_read(&png, &white, bytes.data(), 0, nullptr), png.message);

  Image image{png.height, png.width};
  const png_byte* next = bytes.data();
  for (int64_t y = 0; y < image.height; ++y) {
    for (int64_t x = 0; x < image.width; ++x) {
      for (int64_t channel = 0; channel < Image::kChannels; ++channel) {
        image.at(channel, y, x) = *next++ / 255.0F;
      }
    }
  }
  return image;
}

void write_png(const std::string& path, const std::vector<Image>& panels) {
  const int64_t height = panels.front().height;
  const int64_t width = std::ssize(panels) * (panels.front().width + kGap) - kGap;
  std::vector<png_byte> bytes(height * width * Image::kChannels, 255);
  int64_t left = 0;
  for (const Image& panel : panels) {
    for (int64_t y = 0; y < height; ++y) {
      png_byte* next = &bytes[(y * width + left) * Image::kChannels];
      for (int64_t x = 0; x < panel.width; ++x) {
        for (int64_t channel = 0; channel < Image::kChannels; ++channel) {
          *next++ = std::lround(clamped(panel.at(channel, y, x)) * 255);
        }
      }
    }
    left += panel.width + kGap;
  }

  png_image png{.version = PNG_IMAGE_VERSION,
                .width = static_cast<png_uint_32>(width),
                .height = static_cast<png_uint_32>(height),
                .format = PNG_FORMAT_RGB};
  if (!png_image_write_to_file(&png, path.c_str(), 0, bytes.data(), 0, nullptr)) {
    throw std::runtime_error("cannot write " + path + ": " + png.message);
  }
}

double psnr(const Image& image, const Image& original) {
  double squares = 0;
  for (size_t i = 0; i < image.values.size(); ++i) {
    squares += std::pow(clamped(image.values[i]) - original.values[i], 2);
  }
  return -10 * std::log10(squares / static_cast<double>(image.values.size()));
}

}  // namespace denoise
