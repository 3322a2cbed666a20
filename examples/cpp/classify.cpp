// Prints a photograph's five best classes: classify resnet18.tvm photo.jpg
#include <topi_ext.h>

#include <algorithm>
#include <cstdio>
#include <memory>
#include <nlohmann/json.hpp>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

#include "preprocessing.h"

namespace {

using Model = std::unique_ptr<topi_model, decltype(&topi_close)>;
using Context = std::unique_ptr<topi_context, decltype(&topi_context_free)>;

constexpr size_t kShown = 5;
constexpr int kAllCores = 0;

void print_best(const topi_tensor &output, const nlohmann::json &labels) {
  if (std::string(output.dtype) != "float32" || output.rank != 2 || output.shape[0] != 1)
    throw std::runtime_error("the model's first output is not one row of float32 scores");
  const auto *scores = static_cast<const float *>(output.data);
  std::vector<size_t> classes(output.shape[1]);
  std::iota(classes.begin(), classes.end(), 0);
  std::stable_sort(classes.begin(), classes.end(),
                   [&](size_t a, size_t b) { return scores[a] > scores[b]; });
  const bool has_labels = labels.size() == classes.size();
  classes.resize(std::min(kShown, classes.size()));
  for (size_t best : classes) {
    const std::string label = has_labels ? labels[best].get<std::string>() : "";
    std::printf("%5zu %9.4f  %s\n", best, scores[best], label.c_str());
  }
}

void classify(const char *model_path, const char *photograph_path) {
  const Model model(topi_open(model_path), topi_close);
  if (!model) throw std::runtime_error(topi_error());
  const Context context(topi_context_new(model.get(), kAllCores), topi_context_free);
  if (!context) throw std::runtime_error(topi_error());

  const auto description = nlohmann::json::parse(topi_describe(model.get()));
  if (description.at("preprocessing").is_null())
    throw std::runtime_error("the model has no image preprocessing; compile it with --preprocess");
  Planes image = preprocessed(photograph_path, description.at("preprocessing"));

  const int64_t shape[] = {1, image.channels, image.height, image.width};
  const topi_tensor input = {image.values.data(), "float32", 4, shape};
  std::vector<topi_tensor> outputs(description.at("signature").at("outputs").size());
  if (topi_run(context.get(), &input, 1, outputs.data(), static_cast<int>(outputs.size())))
    throw std::runtime_error(topi_error());
  print_best(outputs.at(0), description.at("labels"));
}

}  // namespace

int main(int argc, char **argv) {
  if (argc != 3) {
    std::fprintf(stderr, "usage: classify MODEL PHOTOGRAPH\n");
    return 2;
  }
  try {
    classify(argv[1], argv[2]);
  } catch (const std::exception &error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
  return 0;
}
