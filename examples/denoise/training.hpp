// The demo's settings, and its entry point.
#pragma once

#include <cstdint>
#include <string>

namespace denoise {

struct Settings {
  std::string image = DEFAULT_IMAGE;
  std::string output = "denoise.png";
  std::string backend = "cpu";
  float noise = 25;
  int steps = 1200;
  double seconds = 20;
  uint32_t seed = 1;
};

// Trains the network, reports its progress and writes the picture.
void run(const Settings& settings);

}  // namespace denoise
