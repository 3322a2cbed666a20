#include "preprocessing.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>

#define STB_IMAGE_IMPLEMENTATION
#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#include <stb_image.h>

namespace {

constexpr int64_t kMostPixels = int64_t{1} << 28;  // after resizing, as for `topi-ext run`

struct Filter {
  double (*weight)(double distance);
  double radius;
};

double triangle(double x) { return std::max(1 - x, 0.0); }

double catmull_rom(double x) {
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

Filter filter_named(const std::string &name) {
  if (name == "bilinear") return {triangle, 1};
  if (name == "bicubic") return {catmull_rom, 2};
  throw std::runtime_error("this example resizes by bilinear or bicubic, not by " + name);
}

Planes decoded(const char *path, int channels) {
  int width = 0, height = 0;
  stbi_uc *pixels = stbi_load(path, &width, &height, nullptr, channels);
  if (!pixels)
    throw std::runtime_error("cannot read " + std::string(path) + ": " + stbi_failure_reason());
  Planes image(channels, height, width);
  const stbi_uc *next = pixels;
  for (int y = 0; y < height; y++)
    for (int x = 0; x < width; x++)
      for (int c = 0; c < channels; c++) image.at(c, y, x) = *next++;
  stbi_image_free(pixels);
  return image;
}

// Each row is resampled to `length` pixels and becomes a column, so twice resizes an image.
// As in Pillow, which made the model's training data, the filter widens to shrink.
Planes resampled_and_turned(Planes image, int length, Filter filter) {
  Planes result(image.channels, length, image.height);
  const double step = static_cast<double>(image.width) / length;
  const double stretch = std::max(step, 1.0);
  const double radius = filter.radius * stretch;
  for (int place = 0; place < length; place++) {
    const double centre = (place + 0.5) * step;
    const int first = std::max(static_cast<int>(centre - radius + 0.5), 0);
    const int end = std::min(static_cast<int>(centre + radius + 0.5), image.width);
    std::vector<double> weights;
    double total = 0;
    for (int x = first; x < end; x++)
      total += weights.emplace_back(filter.weight(std::abs(x + 0.5 - centre) / stretch));
    for (int c = 0; c < image.channels; c++)
      for (int y = 0; y < image.height; y++) {
        double sum = 0;
        for (int x = first; x < end; x++) sum += weights[x - first] * image.at(c, y, x);
        result.at(c, place, y) = std::clamp(std::round(sum / total), 0.0, 255.0);
      }
  }
  return result;
}

// `size` is the shorter side's new length, or [height, width].
Planes resized(Planes image, const nlohmann::json &size, Filter filter) {
  const int shorter = std::min(image.height, image.width);
  auto side = [&](int axis, int old) {
    return size.is_array() ? size.at(axis).get<int64_t>() : size.get<int64_t>() * old / shorter;
  };
  const int64_t height = side(0, image.height);
  const int64_t width = side(1, image.width);
  if (height * width > kMostPixels) throw std::runtime_error("the image is too narrow to resize");
  Planes turned = resampled_and_turned(std::move(image), width, filter);
  return resampled_and_turned(std::move(turned), height, filter);
}

int offset(int margin, const std::string &rounding) {
  if (rounding == "floor") return std::floor(margin / 2.0);
  return margin < 0 ? margin / 2 : std::nearbyint(margin / 2.0);
}

// The centre. Beyond the image it is black.
Planes cropped(Planes image, int height, int width, const std::string &rounding) {
  Planes result(image.channels, height, width);
  const int top = offset(image.height - height, rounding);
  const int left = offset(image.width - width, rounding);
  for (int c = 0; c < image.channels; c++)
    for (int y = std::max(-top, 0); y < std::min(height, image.height - top); y++)
      for (int x = std::max(-left, 0); x < std::min(width, image.width - left); x++)
        result.at(c, y, x) = image.at(c, top + y, left + x);
  return result;
}

}  // namespace

Planes preprocessed(const char *path, const nlohmann::json &settings) {
  const std::vector<float> mean = settings.at("mean");
  const std::vector<float> deviation = settings.at("std");
  const float rescale = settings.at("rescale");
  Planes image = decoded(path, static_cast<int>(mean.size()));
  if (const auto &size = settings.at("resize"); !size.is_null())
    image = resized(std::move(image), size, filter_named(settings.at("interpolation")));
  if (const auto &size = settings.at("crop"); !size.is_null())
    image = cropped(std::move(image), size.at(0), size.at(1), settings.at("crop_rounding"));
  for (int c = 0; c < image.channels; c++)
    for (int y = 0; y < image.height; y++)
      for (int x = 0; x < image.width; x++)
        image.at(c, y, x) = (image.at(c, y, x) * rescale - mean[c]) / deviation[c];
  return image;
}
