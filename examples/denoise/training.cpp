// Trains a small network to denoise one photograph, with kernels that it looks up by name.
#include "training.hpp"

#include <chrono>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <numbers>

#include "image.hpp"
#include "network.hpp"

namespace denoise {
namespace {

constexpr int64_t kMaxSide = 1024;
constexpr int64_t kPatchSide = 32;
constexpr int64_t kBatch = 8;
constexpr double kLearningRate = 0.004;
constexpr float kGrey = 0.5F;  // taken off each pixel, so that the network's input is centred

// Gaussian noise, cut off at black and white as in an image file.
class Noise {
 public:
  explicit Noise(const Settings& settings) : distribution_(0, settings.noise / 255) {}
  float spoil(float value, std::mt19937& random) {
    return std::clamp(value + distribution_(random), 0.0F, 1.0F);
  }

 private:
  std::normal_distribution<float> distribution_;
};

kernels::Tensor upload(const Backend& backend, const Image& image) {
  return backend.upload(image.values, {1, Image::kChannels, image.height, image.width});
}

Image shrink_to_fit(const Backend& backend, Image image) {
  const int64_t side = std::max(image.height, image.width);
  if (side <= kMaxSide) return image;
  const int64_t height = std::max<int64_t>(image.height * kMaxSide / side, 1);
  const int64_t width = std::max<int64_t>(image.width * kMaxSide / side, 1);
  std::printf("Shrinking the image from %ld x %ld.\n", image.width, image.height);
  const kernels::Attrs attrs{{"pooling_type", "avg"}, {"adaptive", true}, {"kernel_size", {height, width}}};
  return {height, width, backend.download(backend.find("pool2d")({upload(backend, image)}, attrs)[0])};
}

struct Batch {
  kernels::Tensor noisy;
  kernels::Tensor noise;
};

// Random patches of the image, under fresh noise.
Batch draw_batch(const Backend& backend, const Image& image, const Settings& settings, std::mt19937& random) {
  const int64_t height = std::min(kPatchSide, image.height);
  const int64_t width = std::min(kPatchSide, image.width);
  Noise source(settings);
  std::vector<float> noisy;
  std::vector<float> noise;
  for (int64_t patch = 0; patch < kBatch; ++patch) {
    const int64_t top = std::uniform_int_distribution<int64_t>(0, image.height - height)(random);
    const int64_t left = std::uniform_int_distribution<int64_t>(0, image.width - width)(random);
    for (int64_t channel = 0; channel < Image::kChannels; ++channel) {
      for (int64_t y = top; y < top + height; ++y) {
        for (int64_t x = left; x < left + width; ++x) {
          const float spoilt = source.spoil(image.at(channel, y, x), random);
          noisy.push_back(spoilt - kGrey);
          noise.push_back(spoilt - image.at(channel, y, x));
        }
      }
    }
  }
  const kernels::Shape shape{kBatch, Image::kChannels, height, width};
  return {backend.upload(noisy, shape), backend.upload(noise, shape)};
}

void print_kernel(void* /*context*/, const KernelsTrace* event) {
  if (event->op == std::string_view("strided_copy")) return;  // an upload or a download
  std::string names;
  int depth = 0;  // of the parentheses that hold each kernel's details
  for (const char letter : std::string_view(event->kernels)) {
    if (letter == '(' && depth++ == 0) names.pop_back();
    if (depth == 0) names += letter;
    if (letter == ')') --depth;
  }
  std::printf("  %-27s %s\n", event->op, names.c_str());
}

void train(Network& network, const Backend& backend, const Image& image, const Settings& settings,
           std::mt19937& random) {
  const auto start = std::chrono::steady_clock::now();
  double progress = 0;
  int tenths_shown = -1;
  for (int step = 1; progress < 1; ++step) {
    const Batch batch = draw_batch(backend, image, settings, random);
    const double rate =
        kLearningRate * std::min(step / 20.0, (1 + std::cos(std::numbers::pi * progress)) / 2);
    if (step == 1) {
      std::printf("\nThe ops of one step, and the kernels that serve them:\n");
      backend.runtime().set_trace(print_kernel);
    }
    const kernels::Tensor error = network.train(batch.noisy, batch.noise, static_cast<float>(rate));
    if (step == 1) {
      backend.runtime().set_trace(nullptr);
      std::printf("\nTraining %zu weights:\n", network.size());
    }

    const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    progress = std::max(static_cast<double>(step) / settings.steps, seconds / settings.seconds);
    if (const int tenths = static_cast<int>(std::min(progress, 1.0) * 10); tenths > tenths_shown) {
      tenths_shown = tenths;
      const kernels::Tensor loss = backend.find("mean")({backend.find("multiply")({error, error})[0]})[0];
      std::printf("  %3d%%  step %4d  %4.1f s  loss %.5f\n", tenths * 10, step, seconds,
                  backend.download(loss)[0]);
      std::fflush(stdout);
    }
  }
}

Image restore(Network& network, const Backend& backend, Image image) {
  const kernels::Tensor noisy = upload(backend, image);
  const kernels::Tensor correction = network.predict(backend.find("scale")({noisy}, {{"bias", -kGrey}})[0]);
  image.values = backend.download(backend.find("add")({noisy, correction})[0]);
  return image;
}

}  // namespace

void run(const Settings& settings) {
  if (std::error_code absent; std::filesystem::equivalent(settings.image, settings.output, absent)) {
    throw std::runtime_error("the result would overwrite " + settings.image +
                             "; copy it to another name first");
  }
  check_writable(settings.output);
  const Backend backend(settings.backend);
  const Image original = shrink_to_fit(backend, read_image(settings.image));
  std::printf("Denoising %s (%ld x %ld) on the %s backend.\n", settings.image.c_str(), original.width,
              original.height, settings.backend.c_str());

  // The test's noise is drawn first, and training draws its own.
  std::mt19937 random(settings.seed);
  Image noisy = original;
  Noise source(settings);
  for (float& value : noisy.values) value = source.spoil(value, random);

  Network network(backend, random);
  train(network, backend, original, settings, random);
  const Image restored = restore(network, backend, noisy);

  std::printf("\nPSNR on unseen noise: %.2f dB before, %.2f dB after\n", psnr(noisy, original),
              psnr(restored, original));
  write_png(settings.output, {noisy, restored, original});
  std::printf("Wrote %s: noisy, restored, original.\n", settings.output.c_str());
}

}  // namespace denoise
