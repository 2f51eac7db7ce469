// The demo's command line.
#include <CLI/CLI.hpp>
#include <cmath>
#include <cstdio>

#include "training.hpp"

namespace denoise {
namespace {

// CLI::Range lets NaN through, as it is neither below nor above a bound.
CLI::Validator number_from(double least, double most) {
  const auto refuse_nan = [](const std::string& text) {
    return std::isnan(std::strtod(text.c_str(), nullptr)) ? text + " is not a number" : "";
  };
  return CLI::Range(least, most) & CLI::Validator(refuse_nan, "");
}

}  // namespace
}  // namespace denoise

int main(int argc, char** argv) {
  denoise::Settings settings;
  CLI::App app("Trains a small network to denoise a photograph.");
  app.option_defaults()->always_capture_default();
  app.add_option("image,--image", settings.image, "A PNG or JPEG file")->check(CLI::ExistingFile);
  app.add_option("-o,--output", settings.output, "The PNG file to write");
  app.add_option("-b,--backend", settings.backend, "The backend that trains");
  app.add_option("--noise", settings.noise, "Its standard deviation, out of 255")
      ->check(denoise::number_from(1, 255));
  app.add_option("--steps", settings.steps, "Steps of training")->check(CLI::Range(1, 1'000'000));
  app.add_option("--seconds", settings.seconds, "Fewer steps are taken if they would last longer")
      ->check(denoise::number_from(0.1, 86400));
  app.add_option("--seed", settings.seed, "Of the noise, the patches and the first weights");
  CLI11_PARSE(app, argc, argv);

  try {
    denoise::run(settings);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "denoise: %s\n", error.what());
    return 1;
  }
}
