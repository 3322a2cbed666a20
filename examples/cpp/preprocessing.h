// From a photograph to a model's input, by the steps of docs/file-formats.md.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <vector>

struct Planes {
  int channels, height, width;
  std::vector<float> values;

  Planes(int channels, int height, int width)
      : channels(channels), height(height), width(width),
        values(static_cast<size_t>(channels) * height * width) {}
  float &at(size_t c, size_t y, size_t x) { return values[(c * height + y) * width + x]; }
};

// Unlike `topi-ext run`, it ignores EXIF's orientation and transparency.
Planes preprocessed(const char *path, const nlohmann::json &settings);
