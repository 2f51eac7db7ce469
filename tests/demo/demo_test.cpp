#include <png.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <filesystem>
#include <fstream>

#include "image.hpp"
#include "network.hpp"

namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinAbs;

struct Pixel {
  const char* kind;
  int color_type;
  int bits;
  std::vector<png_byte> stored;
  std::array<int, 3> rgb;
};

// A file of one pixel with no gamma chunk, as most programs save them.
void save(const std::string& path, const Pixel& pixel) {
  FILE* file = std::fopen(path.c_str(), "wb");
  png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, nullptr, nullptr, nullptr);
  png_infop info = png_create_info_struct(png);
  png_init_io(png, file);
  png_set_IHDR(png, info, 1, 1, pixel.bits, pixel.color_type, PNG_INTERLACE_NONE, 0, 0);
  const png_color palette[] = {{0, 0, 0}, {10, 120, 230}};
  if (pixel.color_type == PNG_COLOR_TYPE_PALETTE) png_set_PLTE(png, info, palette, 2);
  png_write_info(png, info);
  png_write_row(png, pixel.stored.data());
  png_write_end(png, info);
  png_destroy_write_struct(&png, &info);
  std::fclose(file);
}

}  // namespace

TEST_CASE("every kind of PNG is read as RGB over white") {
  const Pixel pixel =
      GENERATE(Pixel{"RGB", PNG_COLOR_TYPE_RGB, 8, {10, 120, 230}, {10, 120, 230}},
               Pixel{"16-bit RGB", PNG_COLOR_TYPE_RGB, 16, {10, 10, 120, 120, 230, 230}, {10, 120, 230}},
               Pixel{"grey", PNG_COLOR_TYPE_GRAY, 8, {77}, {77, 77, 77}},
               Pixel{"16-bit grey", PNG_COLOR_TYPE_GRAY, 16, {77, 77}, {77, 77, 77}},
               Pixel{"1-bit", PNG_COLOR_TYPE_GRAY, 1, {0x80}, {255, 255, 255}},
               Pixel{"palette", PNG_COLOR_TYPE_PALETTE, 8, {1}, {10, 120, 230}},
               Pixel{"opaque", PNG_COLOR_TYPE_RGBA, 8, {10, 120, 230, 255}, {10, 120, 230}},
               Pixel{"transparent", PNG_COLOR_TYPE_RGBA, 8, {10, 120, 230, 0}, {255, 255, 255}},
               Pixel{"transparent grey", PNG_COLOR_TYPE_GA, 16, {77, 77, 0, 0}, {255, 255, 255}});
  CAPTURE(pixel.kind);
  save("one pixel.png", pixel);
  const denoise::Image image = denoise::read_png("one pixel.png");
  REQUIRE(image.values.size() == 3);
  for (size_t i = 0; i < 3; ++i) CHECK_THAT(image.values[i] * 255, WithinAbs(pixel.rgb[i], 0.5));
}

TEST_CASE("a file that is no PNG or is cut short is refused by name") {
  std::ofstream("text.png") << "no picture here";
  CHECK_THROWS_WITH(denoise::read_png("text.png"), ContainsSubstring("text.png: Not a PNG"));

  denoise::write_png("short.png", {denoise::Image{64, 64}});
  std::filesystem::resize_file("short.png", std::filesystem::file_size("short.png") - 24);
  CHECK_THROWS_WITH(denoise::read_png("short.png"), ContainsSubstring("cannot read short.png"));
}

TEST_CASE("the network fits a batch of any height and width") {
  const auto [height, width] = GENERATE(table<int64_t, int64_t>({{1, 1}, {1, 6}, {5, 2}, {7, 9}}));
  CAPTURE(height, width);
  const denoise::Backend backend("cpu");
  std::mt19937 random(1);
  denoise::Network network(backend, random);
  std::vector<float> values(3 * height * width);
  for (float& value : values) value = std::normal_distribution<float>()(random);
  const kernels::Tensor noise = backend.upload(values, {1, 3, height, width});

  const auto step = [&] {
    double squares = 0;
    for (const float error : backend.download(network.train(noise, noise, 0.002F))) squares += error * error;
    return squares;
  };
  const double first = step();
  for (int i = 0; i < 60; ++i) step();
  CHECK(step() < first / 10);
}
