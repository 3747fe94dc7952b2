// BlockMatMul, BlockProjections and BlockGated: products with weights in blocks of 4 or 8 bits.
// The inputs are the rows, a norm's gain, the bias, and for each matrix its levels, scales and zero
// points. BlockMatMul may have a residual after those.
#include <algorithm>
#include <cmath>

#include "kernels/dispatch.h"
#include "kernels/language/block_layer.h"
#include "ops/broadcast.h"
#include "ops/layer.h"
#include "runtime/registry.h"

namespace fusewright {
namespace {

constexpr size_t kGain = 1, kBias = 2, kFirstMatrix = 3, kMatrixInputs = 3;
constexpr size_t kResidual = kFirstMatrix + kMatrixInputs;
constexpr size_t kLongestBlock = 256;

BlockWeights ReadMatrix(const Node& node, size_t first, size_t bits, size_t depth) {
  const Tensor levels = node.Constant(first, "the weights");
  const Tensor scales = node.Constant(first + 1, "the scales");
  const Tensor zero_points = node.Constant(first + 2, "the zero points");
  Require(bits == 4 || bits == 8, "attribute 'bits' must hold 4 or 8 for each matrix");
  Require(levels.shape.size() == 3 && ElementCount(levels.shape) > 0,
          "the weights must be shaped [channels, blocks, bytes], and not be empty");
  const size_t channels = levels.shape[0], blocks = levels.shape[1];
  const size_t block = levels.shape[2] * 8 / bits;
  Require(block % kBlockStep == 0 && block <= kLongestBlock,
          "a block must hold a multiple of 16 weights, and at most 256");
  Require(blocks == DivideUp(depth, block), "the weights' blocks do not fit attribute 'depth'");
  Require(ElementCount(scales.shape) == channels * blocks, "each block needs one scale");
  const size_t zero_count = ElementCount(zero_points.shape);
  const uint8_t* zeros = zero_points.data<uint8_t>();
  const bool is_symmetric = zero_count == 1 && *zeros == 1 << (bits - 1);
  Require(is_symmetric || zero_count == channels * blocks,
          "the zero points must be the middle level alone, or one for each block");
  return {channels,
          blocks,
          block,
          bits,
          levels.data<uint8_t>(),
          scales.data<float>(),
          is_symmetric ? nullptr : zeros};
}

// Null where it is a single neutral number.
const float* ReadVector(const Node& node, size_t index, const char* role, size_t count,
                        float neutral) {
  const Tensor tensor = node.Constant(index, role);
  if (tensor.shape == Shape{static_cast<int64_t>(count)}) return tensor.data<float>();
  if (tensor.shape == Shape{1} && *tensor.data<float>() == neutral) return nullptr;
  throw std::invalid_argument(std::string(role) + " must hold " + std::to_string(count) +
                              " values, but is shaped " + Describe(tensor.shape));
}

BlockRecipe ReadRecipe(const Node& node, size_t matrices, bool is_gated) {
  BlockRecipe recipe{static_cast<size_t>(node.Int("depth", 1, INT32_MAX)), {}, nullptr, {}, {}};
  size_t channels = 0, first = kFirstMatrix;
  for (const int64_t bits : node.Ints("bits", matrices, 4, 8)) {
    recipe.matrices.push_back(ReadMatrix(node, first, bits, recipe.depth));
    channels += recipe.matrices.back().channels;
    first += kMatrixInputs;
  }
  recipe.bias = ReadVector(node, kBias, "the bias", channels, 0);
  if (node.Int("normalizes", 0, 1)) {
    recipe.norm = {ReadVector(node, kGain, "the gain", recipe.depth, NAN),
                   node.PositiveFloat("epsilon")};
  }
  if (is_gated) {
    const std::vector<float> gate = node.Floats("gate");
    Require(gate.size() == 2 && std::isfinite(gate[0]) && std::isfinite(gate[1]),
            "attribute 'gate' must hold 2 finite values");
    Require(recipe.matrices[0].channels == recipe.matrices[1].channels,
            "both matrices must have the same channels");
    recipe.gate = {gate[0], gate[1]};
  }
  return recipe;
}

class BlockKernel final : public Kernel {
 public:
  BlockKernel(const Node& node, size_t matrices, bool is_gated)
      : layer_(SelectInstructionSet().language, ReadRecipe(node, matrices, is_gated)),
        has_residual_(matrices == 1 && node.InputCount() > kResidual) {}

  void Run(const Call& call) const override {
    Tensor input = call.Input(0);
    Shape& shape = input.shape;
    RequireChannels(shape, layer_.depth());
    const size_t rows = ElementCount(shape) / layer_.depth();
    shape.back() = layer_.channels();
    const Tensor residual = has_residual_ ? call.Input(kResidual) : Tensor{};
    if (has_residual_ && residual.shape != shape) return RunBroadcast(call, input, rows, residual);
    auto* output = static_cast<float*>(call.Output(shape));
    layer_.Run(input.data<float>(), rows, residual.data<float>(), output, call.Pool());
  }

 private:
  // `input` already has the shape of the product.
  void RunBroadcast(const Call& call, const Tensor& input, size_t rows,
                    const Tensor& residual) const {
    const Shape shape = BroadcastShape(input.shape, residual.shape);
    auto* output = static_cast<float*>(call.Output(shape));
    if (!output) return;
    float* product = call.scratch().Take<float>(rows * layer_.channels());
    layer_.Run(input.data<float>(), rows, nullptr, product, call.Pool());
    const auto expanded = [&](const Tensor& tensor) {
      return static_cast<const float*>(Expand(tensor, sizeof(float), shape, call.scratch()));
    };
    const float *left = expanded({kFloat, input.shape, product}), *right = expanded(residual);
    std::transform(left, left + ElementCount(shape), right, output, std::plus<>());
  }

  BlockLayer layer_;
  bool has_residual_;
};

template <size_t Matrices, bool IsGated = false>
std::unique_ptr<Kernel> MakeWith(const Node& node) {
  return std::make_unique<BlockKernel>(node, Matrices, IsGated);
}

std::unique_ptr<Kernel> MakeProjections(const Node& node) {
  const bool has_third = node.InputCount() > kFirstMatrix + 2 * kMatrixInputs;
  return has_third ? MakeWith<3>(node) : MakeWith<2>(node);
}

std::vector<ort::Type> InputsFor(size_t matrices, bool has_residual = false) {
  std::vector<ort::Type> types{kFloat, kFloat, kFloat};
  for (size_t i = 0; i < matrices; ++i) types.insert(types.end(), {kLevels, kFloat, kLevels});
  if (has_residual) types.push_back(kFloat);
  return types;
}

// Each has a body with a norm and one without, for each number of inputs.
const Registered kOps{
    {"BlockMatMulToFloat", MakeWith<1>, InputsFor(1, true), {kFloat}, 1, /*variants=*/4},
    {"BlockProjectionsToFloat", MakeProjections, InputsFor(3), {kFloat}, 3, /*variants=*/4},
    {"BlockGatedToFloat", MakeWith<2, true>, InputsFor(2), {kFloat}, 0, /*variants=*/2}};

}  // namespace
}  // namespace fusewright
