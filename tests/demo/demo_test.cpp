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

const std::filesystem::path kPictures = PICTURES;

// Each picture shows 32 x 16 pixels, whose top left quarter has one colour and the rest another.
struct Picture {
  const char* file;
  std::array<int, 3> corner;
  std::array<int, 3> rest;
};

}  // namespace

TEST_CASE("every kind of PNG and JPEG is read upright, as RGB over white") {
  constexpr std::array kBlue{10, 120, 230};
  constexpr std::array kOrange{240, 130, 20};
  constexpr std::array kGrey{77, 77, 77};
  constexpr std::array kBlack{0, 0, 0};
  constexpr std::array kWhite{255, 255, 255};
  for (const auto& [file, corner, rest] :
       std::initializer_list<Picture>{{"rgb.png", kBlue, kOrange},
                                      {"rgb-16-interlaced.png", kBlue, kOrange},
                                      {"palette.png", kBlue, kOrange},
                                      {"palette-transparent.png", kBlue, kWhite},
                                      {"grey.png", kGrey, kBlack},
                                      {"grey-1.png", kWhite, kBlack},
                                      {"grey-16.png", kGrey, kBlack},
                                      {"grey-alpha.png", kGrey, kWhite},
                                      {"alpha.png", kBlue, {127, 127, 127}},
                                      {"baseline.jpg", kBlue, kOrange},
                                      {"progressive.jpg", kBlue, kOrange},
                                      {"grey.jpg", kGrey, kBlack},
                                      {"cmyk.jpg", kBlue, kOrange},
                                      {"exif-rotated.jpg", kBlue, kOrange},
                                      {"jpeg-named.png", kBlue, kOrange}}) {
    CAPTURE(file);
    const denoise::Image image = denoise::read_image(kPictures / file);
    REQUIRE((image.width == 32 && image.height == 16));
    float worst = 0;
    for (int64_t i = 0; i < std::ssize(image.values); ++i) {
      const int64_t channel = i / (32 * 16);
      const bool in_corner = i % 32 < 16 && i / 32 % 16 < 8;
      worst = std::max(worst, std::abs(image.values[i] * 255 - (in_corner ? corner : rest)[channel]));
    }
    CHECK_THAT(worst, WithinAbs(0, 2.5));
  }
}

TEST_CASE("a file that is no picture, is cut short or is too large is refused by name") {
  std::ofstream("text.png") << "no picture here";
  CHECK_THROWS_WITH(denoise::read_image("text.png"), ContainsSubstring("cannot read text.png"));

  denoise::write_png("short.png", {denoise::Image{64, 64}});
  CHECK(denoise::read_image("short.png").values == denoise::Image{64, 64}.values);
  std::filesystem::resize_file("short.png", std::filesystem::file_size("short.png") - 24);
  CHECK_THROWS_WITH(denoise::read_image("short.png"), ContainsSubstring("cannot read short.png"));

  for (const char* file : {"huge-header.png", "huge-header.jpg"}) {
    CHECK_THROWS_WITH(denoise::read_image(kPictures / file), ContainsSubstring("more than 128 megapixels"));
  }
}

TEST_CASE("the check that a file can be written changes nothing") {
  denoise::check_writable("absent.png");
  CHECK(!std::filesystem::exists("absent.png"));
  std::ofstream("kept.png") << "kept";
  denoise::check_writable("kept.png");
  CHECK(std::filesystem::file_size("kept.png") == 4);
  CHECK_THROWS_WITH(denoise::check_writable("."), ContainsSubstring("cannot write .: Is a directory"));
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
