#include "ops/layer.h"

#include "kernels/rounded_product.h"
#include "ops/broadcast.h"

namespace fusewright {

void RequireSafeDepth(const Weights& weights) {
  Require(weights.AreFloats() || weights.depth <= kMaxDepth,
          "an output may sum 65536 products at most");
}

void RequireChannels(const Shape& input, int64_t channels) {
  if (!input.empty() && input.back() == channels) return;
  throw std::invalid_argument("the input " + Describe(input) + " must end in " +
                              std::to_string(channels) + " channels");
}

std::unique_ptr<Algorithm> DirectOrRounded(const Node& node, const InstructionSet& set,
                                           const Weights& weights) {
  if (node.String("algorithm", "direct") == "int16" && RoundedProduct::Suits(weights)) {
    return std::make_unique<RoundedProduct>(set, weights);
  }
  return std::make_unique<Product>(set, weights);
}

void Layer::Run(const Call& call, const Patches& patches, const Shape& shape,
                const RowGrid* grids) const {
  const Shape output_shape = epilogue_.OutputShape(call, shape);
  void* output = call.Output(output_shape);
  if (!output) return;
  if (output_shape == WithRank(shape, output_shape.size())) {
    Destination destination = epilogue_.Bind(call, output, output_shape);
    destination.grids = grids;
    return algorithm_->Run(patches, epilogue_.View(), destination, call.Pool());
  }

  // The operand is the larger one, so each sum feeds several outputs and has to be stored.
  const size_t channels = shape.back();
  const std::vector<float> ones(channels + kPanelWidth, 1), zeros(channels + kPanelWidth);
  float* sums = call.scratch().Take<float>(ElementCount(shape));
  algorithm_->Run(patches, {ones.data(), zeros.data(), nullptr, 0, Element::kFloat, 0},
                  {sums, patches.Count(), channels, {}, grids}, call.Pool());
  epilogue_.RunOn(call, set_.vectors, {ort::Type::kFloat, shape, sums}, output);
}

}  // namespace fusewright
