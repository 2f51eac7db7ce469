#include "image.hpp"

#include <gdk-pixbuf/gdk-pixbuf.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <system_error>

namespace denoise {
namespace {

constexpr int64_t kMaxPixels = 128'000'000;
constexpr int64_t kGap = 4;

float clamped(float value) { return std::clamp(value, 0.0F, 1.0F); }

[[noreturn]] void fail_to_write(const std::string& path) {
  throw std::system_error(errno, std::generic_category(), "cannot write " + path);
}

}  // namespace

Image read_image(const std::string& path) {
  const auto refuse = [&](const char* reason) {
    throw std::runtime_error("cannot read " + path + ": " + reason);
  };
  int width = 0;
  int height = 0;
  gdk_pixbuf_get_file_info(path.c_str(), &width, &height);
  if (int64_t{width} * height > kMaxPixels) refuse("it has more than 128 megapixels");

  g_autoptr(GError) error = nullptr;
  g_autoptr(GdkPixbuf) stored = gdk_pixbuf_new_from_file(path.c_str(), &error);
  if (stored == nullptr) refuse(error->message);
  g_autoptr(GdkPixbuf) upright = gdk_pixbuf_apply_embedded_orientation(stored);
  if (upright == nullptr) refuse("out of memory");

  Image image{gdk_pixbuf_get_height(upright), gdk_pixbuf_get_width(upright)};
  const int pixel_bytes = gdk_pixbuf_get_n_channels(upright);
  for (int64_t y = 0; y < image.height; ++y) {
    const guint8* pixel = gdk_pixbuf_read_pixels(upright) + y * gdk_pixbuf_get_rowstride(upright);
    for (int64_t x = 0; x < image.width; ++x, pixel += pixel_bytes) {
      const float alpha = pixel_bytes > Image::kChannels ? pixel[Image::kChannels] / 255.0F : 1;
      for (int64_t channel = 0; channel < Image::kChannels; ++channel) {
        image.at(channel, y, x) = pixel[channel] / 255.0F * alpha + (1 - alpha);
      }
    }
  }
  return image;
}

void check_writable(const std::string& path) {
  std::error_code ignored;
  const bool existed = std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
  if (!std::ofstream(path, std::ios::app)) fail_to_write(path);
  if (!existed) std::filesystem::remove(path, ignored);
}

void write_png(const std::string& path, const std::vector<Image>& panels) {
  const int64_t height = panels.front().height;
  const int64_t width = std::ssize(panels) * (panels.front().width + kGap) - kGap;
  std::vector<guint8> bytes(height * width * Image::kChannels, 255);
  int64_t left = 0;
  for (const Image& panel : panels) {
    for (int64_t y = 0; y < height; ++y) {
      guint8* next = &bytes[(y * width + left) * Image::kChannels];
      for (int64_t x = 0; x < panel.width; ++x) {
        for (int64_t channel = 0; channel < Image::kChannels; ++channel) {
          *next++ = std::lround(clamped(panel.at(channel, y, x)) * 255);
        }
      }
    }
    left += panel.width + kGap;
  }

  g_autoptr(GdkPixbuf) picture = gdk_pixbuf_new_from_data(
      bytes.data(), GDK_COLORSPACE_RGB, FALSE, 8, static_cast<int>(width), static_cast<int>(height),
      static_cast<int>(width * Image::kChannels), nullptr, nullptr);
  // Encoded in memory, because gdk_pixbuf_save deletes whatever is at a path that it fails to write.
  g_autofree char* png = nullptr;
  gsize size = 0;
  g_autoptr(GError) error = nullptr;
  if (!gdk_pixbuf_save_to_buffer(picture, &png, &size, "png", &error, nullptr)) {
    throw std::runtime_error("cannot write " + path + ": " + error->message);
  }
  if (!std::ofstream(path).write(png, static_cast<std::streamsize>(size)).flush()) fail_to_write(path);
}

double psnr(const Image& image, const Image& original) {
  double squares = 0;
  for (size_t i = 0; i < image.values.size(); ++i) {
    squares += std::pow(clamped(image.values[i]) - original.values[i], 2);
  }
  return -10 * std::log10(squares / static_cast<double>(image.values.size()));
}

}  // namespace denoise
