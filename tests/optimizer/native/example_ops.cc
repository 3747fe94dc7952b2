// Ops for test_new_op.py, which use what no op of the library needs yet.
#include <algorithm>

#include "runtime/registry.h"

namespace fusewright {
namespace {

// Two outputs. The run's scratch memory must outlast tasks that take their own.
class SumAndDifference final : public Kernel {
 public:
  explicit SumAndDifference(const Node&) {}

  void Run(const Call& call) const override {
    const Tensor first = call.Input(0), second = call.Input(1);
    Require(first.shape == second.shape && first.shape.size() == 2, "give two equal matrices");
    auto* sum = static_cast<float*>(call.Output(first.shape));
    auto* difference = static_cast<float*>(call.Output(first.shape, 1));
    const size_t rows = first.shape[0], width = first.shape[1];
    float* left = call.scratch().Take<float>(rows * width);
    std::copy_n(first.data<float>(), rows * width, left);
    call.Pool()(rows, [&](size_t row) {
      Scratch scratch;
      float* right = scratch.Take<float>(width);
      std::copy_n(second.data<float>() + row * width, width, right);
      for (size_t i = 0, at = row * width; i < width; ++i, ++at) {
        sum[at] = left[at] + right[i];
        difference[at] = left[at] - right[i];
      }
    });
  }
};

// Returns what its scratch memory held, and leaves its input there. New memory is zeros.
class Recall final : public Kernel {
 public:
  explicit Recall(const Node&) {}

  void Run(const Call& call) const override {
    const Tensor input = call.Input(0);
    const size_t count = ElementCount(input.shape);
    auto* output = static_cast<float*>(call.Output(input.shape));
    float* kept = call.scratch().Take<float>(count);
    std::copy_n(kept, count, output);
    std::copy_n(input.data<float>(), count, kept);
  }
};

const Registered kOps{
    {"SumAndDifferenceToFloat", Make<SumAndDifference>, {kFloat, kFloat}, {kFloat, kFloat}},
    {"RecallToFloat", Make<Recall>, {kFloat}, {kFloat}},
};

}  // namespace
}  // namespace fusewright
