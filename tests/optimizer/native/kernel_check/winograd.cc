#include "kernels/winograd.h"

#include "layer.h"
#include "sweeps.h"

namespace fusewright::check {
namespace {

constexpr int64_t kExactSums = 1 << 25;

Axis WithOutputs(int outputs) {
  const int before = Between(0, std::min(2, outputs));
  const int after = Between(0, std::min(2, outputs + 1 - before));
  return Slide(outputs + 2 - before - after, 3, 1, 1, before, after);
}

void Check(const Sets& sets, size_t batch, int height, int width, size_t inputs, size_t outputs) {
  Layer layer{batch, WithOutputs(height), WithOutputs(width), inputs, outputs};
  layer.zero_point = AnyZeroPoint();
  CheckLayer(sets, Method::kWinograd, layer);
}

// The last channel's weights have one sign, and add up to `total` in magnitude.
Layer WithTotal(int64_t total, int sign, uint8_t zero_point) {
  Layer layer{1, Slide(7, 3), Slide(6, 3), 240, 17};
  layer.zero_point = zero_point;
  layer.weights.assign(layer.Channels() * layer.Depth(), 1);
  for (size_t i = layer.weights.size() - layer.Depth(); i < layer.weights.size(); ++i) {
    const int64_t size = std::min<int64_t>(total, sign > 0 ? 127 : 128);
    layer.weights[i] = sign * size;
    total -= size;
  }
  Expect(total == 0, "too few weights for their total");
  return layer;
}

void SweepTheBound(const Sets& sets) {
  for (const int zero_point : {0, 127, 128, 255}) {
    const int reach = std::max(zero_point, 255 - zero_point);
    const int64_t most = (kExactSums - 1) / reach;
    for (const int sign : {1, -1}) {
      Layer layer = WithTotal(most, sign, zero_point);
      layer.input.assign(layer.InputCount(), zero_point < 128 ? 255 : 0);
      CheckLayer(sets, Method::kWinograd, layer);
      Expect(!Winograd::Suits(WithTotal(most + 1, sign, zero_point).ToWeights()),
             "Winograd takes weights just over its bound");
    }
  }
}

// The signs that take a transformed input, and a transformed weight, furthest from zero.
void SweepTheTransforms(const Sets& sets) {
  constexpr int kSigns[][6] = {{1, 1, -1, 1, 1, 1}, {1, -1, -1, 1, 1, 1}, {1, 1, 1, -1, 1, 1}};
  for (const auto& signs : kSigns) {
    for (const int zero_point : {0, 255}) {
      Layer layer{1, Slide(6, 3), Slide(6, 3), 16, 16};
      layer.zero_point = zero_point;
      layer.weights.assign(layer.Channels() * layer.Depth(), -128);
      for (size_t i = 0; i < layer.InputCount(); ++i) {
        layer.input.push_back(signs[i / 16 / 6] == signs[i / 16 % 6] ? 255 : 0);
      }
      CheckLayer(sets, Method::kWinograd, layer);
    }
  }
}

// Factors this small need no rounding in bytes. Any others must still give all sets the same bits.
void CheckInBytes(const Sets& sets, size_t batch, int height, int width, size_t inputs,
                  size_t outputs) {
  Layer layer{batch, WithOutputs(height), WithOutputs(width), inputs, outputs};
  layer.zero_point = AnyZeroPoint();
  const int low = std::max(layer.zero_point - 31, 0), high = std::min(layer.zero_point + 31, 255);
  for (size_t i = 0; i < layer.InputCount(); ++i) layer.input.push_back(Between(low, high));
  for (size_t i = 0; i < layer.Channels() * layer.Depth(); ++i)
    layer.weights.push_back(Between(-14, 14));
  CheckLayer(sets, Method::kByteWinograd, layer);

  for (uint8_t& level : layer.input) level = OneOf<uint8_t>({0, 255, AnyLevel()});
  for (int8_t& weight : layer.weights) weight = OneOf({-128, 127, Between(-128, 127)});
  layer.leniency = 2000;
  CheckLayer(sets, Method::kByteWinograd, layer);
}

void SweepBytes(const Sets& sets) {
  for (int height = 1; height <= 5; ++height) {
    for (const int width : {1, 2, 3, 12, 13, 14, 15})
      CheckInBytes(sets, Between(1, 2), height, width, 32, 16);
  }
  for (const size_t inputs : {33, 47, 48, 63, 64, 65}) {
    for (const size_t outputs : {17, 32, 48, 65, 80}) CheckInBytes(sets, 1, 3, 2, inputs, outputs);
  }
  for (const int tiles : {0, 47, 71, 72, 73}) CheckInBytes(sets, tiles, 1, 2, 32, 17);
  for (int i = 0; i < 3; ++i) CheckInBytes(sets, 1, 13, 22, 32, 81);
}

void SweepRefusals() {
  const Axis axis = Slide(6, 3);
  for (Layer layer : {Layer{1, axis, axis, 15, 16}, Layer{1, axis, axis, 16, 15},
                      Layer{1, axis, axis, 16, 16, 2}, Layer{1, axis, axis, 16, 16, 1, true}}) {
    BeginCase("Winograd of %zu groups of %zu to %zu", layer.groups, layer.inputs, layer.outputs);
    layer.weights.assign(layer.Channels() * layer.Depth(), 1);
    Expect(!Winograd::Suits(layer.ToWeights()), "Winograd takes a layer that it cannot run");
  }
}

}  // namespace

void SweepWinograd(const Sets& sets) {
  for (int height = 1; height <= 9; ++height) {
    for (int width = 1; width <= 9; ++width) Check(sets, Between(1, 2), height, width, 16, 16);
  }
  for (const size_t inputs : {16, 17, 23, 24, 25, 31, 32, 33, 65}) {
    for (const size_t outputs : {17, 31, 32, 33, 48, 65, 80}) Check(sets, 1, 3, 5, inputs, outputs);
  }
  // Around each height of tile and each size of block: in one line, and across images.
  for (const int tiles : {0, 5, 7, 10, 11, 12, 13, 23, 24, 25, 35, 36, 37, 59, 60}) {
    Check(sets, tiles, 2, 1, 17, 16);
    if (tiles > 0) Check(sets, 1, 1, 4 * tiles - Between(0, 3), 16, 17);
  }
  for (int i = 0; i < 3; ++i) Check(sets, 2, 13, 18, 16, 81);
  SweepTheBound(sets);
  SweepTheTransforms(sets);
  SweepBytes(sets);
  SweepRefusals();
}

}  // namespace fusewright::check
