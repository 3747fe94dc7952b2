// CachedAttention. The inputs are queries, keys and values side by side, the past keys and values,
// each sequence's last position, the longest length, and perhaps the cosines and sines. The outputs
// are the result and the present keys and values.
#include "kernels/language/cached_attention.h"

#include <algorithm>

#include "kernels/dispatch.h"
#include "runtime/registry.h"

namespace fusewright {
namespace {

constexpr size_t kCosines = 5, kSines = 6;
constexpr int64_t kMostHeads = 1 << 16;

class CachedAttentionKernel final : public Kernel {
 public:
  explicit CachedAttentionKernel(const Node& node)
      : kernels_(SelectInstructionSet().language),
        heads_(node.Int("heads", 1, kMostHeads)),
        shared_heads_(node.Int("shared_heads", 1, heads_)),
        window_(node.Int("window", 1, INT32_MAX)),
        scale_(node.PositiveFloat("scale")),
        rotates_(node.InputCount() > kCosines),
        is_interleaved_(node.Int("interleaved", 0, 1)) {
    Require(heads_ % shared_heads_ == 0, "attribute 'shared_heads' must divide 'heads'");
  }

  void Run(const Call& call) const override {
    Tensor input = call.Input(0), keys = call.Input(1);
    const Tensor values = call.Input(2), last_tokens = call.Input(3), longest = call.Input(4);
    const int64_t all_heads = heads_ + 2 * shared_heads_;
    Require(
        input.shape.size() == 3 && ElementCount(input.shape) > 0 && input.shape[2] % all_heads == 0,
        "the input must be shaped [batch, tokens, all heads * width], and not be empty");
    const int64_t batch = input.shape[0], tokens = input.shape[1];
    const int64_t width = input.shape[2] / all_heads;
    Require(keys.shape.size() == 4 && keys.shape == values.shape && keys.shape[0] == batch &&
                keys.shape[1] == shared_heads_ && keys.shape[3] == width,
            "the past keys and values must be shaped [batch, shared heads, slots, width]");
    Require(ElementCount(last_tokens.shape) == static_cast<size_t>(batch) &&
                ElementCount(longest.shape) == 1,
            "each sequence needs one last position, and the batch one length");
    const int64_t length = *longest.data<int32_t>(), past_slots = keys.shape[2];

    CachedAttention attention{};
    attention.batch = batch;
    attention.tokens = tokens;
    attention.heads = heads_;
    attention.shared_heads = shared_heads_;
    attention.width = width;
    attention.input = input.data<float>();
    attention.past_slots = past_slots;
    attention.slots = keys.shape[2] = std::max(length, past_slots);
    attention.last_tokens = last_tokens.data<int32_t>();
    attention.is_prompt = length == tokens;
    attention.window = window_;
    attention.scale = scale_;
    int64_t positions = 0;
    for (int64_t i = 0; i < batch; ++i) {
      const int64_t last = attention.last_tokens[i], start = attention.Start(i);
      Require(last >= 0 && last < length && start >= 0 && start <= past_slots,
              "a sequence's length does not fit its new tokens and its past; check the mask");
      positions = std::max(positions, start + tokens);
    }
    if (rotates_) attention.rotation = ReadRotation(call, positions, width);

    input.shape[2] = heads_ * width;
    attention.output = static_cast<float*>(call.Output(input.shape));
    attention.keys = {keys.data<float>(), static_cast<float*>(call.Output(keys.shape, 1))};
    attention.values = {values.data<float>(), static_cast<float*>(call.Output(keys.shape, 2))};
    AttendOverCache(kernels_, attention, call.Pool());
  }

 private:
  Rotation ReadRotation(const Call& call, int64_t positions, int64_t width) const {
    const Tensor cosines = call.Input(kCosines), sines = call.Input(kSines);
    Require(
        cosines.shape.size() == 2 && cosines.shape == sines.shape && 2 * cosines.shape[1] <= width,
        "the cosines and sines must be shaped [positions, at most half of a head]");
    Require(positions <= cosines.shape[0], "the sequence is longer than the table of angles");
    return {cosines.data<float>(), sines.data<float>(), static_cast<size_t>(cosines.shape[1]),
            is_interleaved_};
  }

  const LanguageKernels& kernels_;
  int64_t heads_, shared_heads_, window_;
  float scale_;
  bool rotates_, is_interleaved_;
};

const Registered kOps{
    {"CachedAttentionToFloat",
     Make<CachedAttentionKernel>,
     {kFloat, kFloat, kFloat, ort::Type::kInt32, ort::Type::kInt32, kFloat, kFloat},
     {kFloat, kFloat, kFloat},
     /*optional_inputs=*/2,
     /*variants=*/3}};

}  // namespace
}  // namespace fusewright
