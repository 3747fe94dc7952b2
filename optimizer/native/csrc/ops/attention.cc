// Attention: queries, keys, values and the result are [batch, tokens, heads, width]. The mask
// broadcasts to [batch, heads, queries, keys].
#include "kernels/attention.h"

#include "kernels/dispatch.h"
#include "ops/broadcast.h"
#include "ops/window.h"
#include "runtime/registry.h"

namespace fusewright {
namespace {

// Of one axis of a dense tensor, or 0 where it has one entry, to be repeated.
size_t StrideOf(const Shape& shape, size_t axis) {
  return shape[axis] == 1 ? 0 : ElementCount({shape.begin() + axis + 1, shape.end()});
}

Heads HeadsOf(const Tensor& tensor) {
  const Shape& shape = tensor.shape;
  return {tensor.data<float>(), StrideOf(shape, 0), StrideOf(shape, 2), StrideOf(shape, 1)};
}

class AttentionKernel final : public Kernel {
 public:
  explicit AttentionKernel(const Node& node)
      : set_(SelectInstructionSet()),
        scale_(node.PositiveFloat("scale")),
        has_mask_(node.InputCount() > 3),
        may_round_(node.String("algorithm", "direct") == "int16") {}

  void Run(const Call& call) const override {
    const Tensor queries = call.Input(0), keys = call.Input(1), values = call.Input(2);
    Shape outer{1, 1};
    for (const Tensor* tensor : {&queries, &keys, &values}) {
      RequireImages(tensor->shape);
      outer = BroadcastShape(outer, {tensor->shape[0], tensor->shape[2]});
    }
    const int64_t query_count = queries.shape[1], key_count = keys.shape[1];
    Require(keys.shape[3] == queries.shape[3] && keys.shape[3] > 0 && values.shape[1] == key_count,
            "the keys must be as wide as the queries, and as many as the values");

    const Tensor given = has_mask_ ? call.Input(3) : Tensor{};
    if (has_mask_) {
      const Shape scores =
          BroadcastShape({outer[0], outer[1], query_count, key_count}, given.shape);
      Require(scores.size() == 4 && scores[2] == query_count && scores[3] == key_count,
              "the mask has more queries or keys than the scores");
      outer = {scores[0], scores[1]};
    }

    const Shape shape{outer[0], query_count, outer[1], values.shape[3]};
    auto* output = static_cast<float*>(call.Output(shape));
    if (!output) return;
    if (key_count == 0) return static_cast<void>(std::fill_n(output, ElementCount(shape), 0.0f));

    Heads mask{};
    if (has_mask_) {
      const Shape rows = BroadcastShape(given.shape, {1, 1, 1, key_count});
      mask = {static_cast<const float*>(Expand(given, sizeof(float), rows, call.scratch())),
              StrideOf(rows, 0), StrideOf(rows, 1), StrideOf(rows, 2)};
    }
    const auto size = [](int64_t value) { return static_cast<size_t>(value); };
    Attend(set_,
           {HeadsOf(queries), HeadsOf(keys), HeadsOf(values), mask, size(outer[0]), size(outer[1]),
            size(query_count), size(key_count), size(keys.shape[3]), size(values.shape[3]), scale_,
            output, may_round_},
           call.Pool());
  }

 private:
  const InstructionSet& set_;
  float scale_;
  bool has_mask_, may_round_;
};

const Registered kOps{{"AttentionToFloat",
                       Make<AttentionKernel>,
                       {kFloat, kFloat, kFloat, kFloat},
                       {kFloat},
                       /*optional_inputs=*/1,
                       /*variants=*/2}};

}  // namespace
}  // namespace fusewright
