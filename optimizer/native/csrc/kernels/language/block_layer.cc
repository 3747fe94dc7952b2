#include "kernels/language/block_layer.h"

#include <algorithm>

#include "kernels/scratch.h"

namespace fusewright {
namespace {

// The levels of the rows that meet the weights together. They stay in any second-level cache.
constexpr size_t kBandBytes = 256 << 10;
// One row takes some microseconds to read so many weights, which repays waking a thread.
constexpr size_t kTaskMultiplies = 64 << 10;
constexpr size_t kMostTasks = 32;

// Calls visit(first, end) on nearly equal parts of `count`. A Task of one reference fits inside
// the std::function, which then allocates nothing.
template <typename Visit>
void ShareOut(size_t count, size_t multiplies, const ParallelFor& parallel_for, Visit visit) {
  const size_t tasks = std::min({count, kMostTasks, multiplies / kTaskMultiplies + 1});
  const auto run = [&](size_t task) { visit(task * count / tasks, (task + 1) * count / tasks); };
  parallel_for(tasks, std::cref(run));
}

}  // namespace

// One run. Its work is a list of pieces: for each band of rows, the groups of panels of each part.
class BlockLayer::Pass {
 public:
  Pass(const BlockLayer& layer, size_t rows, const float* residual, float* output)
      : layer_(layer),
        kernels_(layer.kernels_),
        rows_(rows),
        residual_(residual),
        output_(output),
        group_(rows == 1 ? kStreams : kMaxTilePanels),
        tiles_(DivideUp(rows, kernels_.tile_rows)),
        bands_(std::min(tiles_, DivideUp(rows * layer.depth_, kBandBytes))) {
    for (size_t i = 0; i < layer.parts_.size(); ++i) {
      const Part& part = layer.parts_[i];
      const BlockFormat& format = part.matrix.format();
      inputs_[i] = part.quantized_as < i
                       ? inputs_[part.quantized_as]
                       : BlockTile{scratch_.Take<int8_t>(rows * format.blocks * format.block),
                                   scratch_.Take<BlockGrid>(rows * format.blocks), 0};
      if (i > 0 || !layer.gate_) groups_ += GroupsOf(i);
    }
  }

  size_t tiles() const { return tiles_; }
  size_t pieces() const { return bands_ * groups_; }

  void Quantize(const float* input, size_t first_tile, size_t end_tile) const {
    const Norm norm{layer_.gain_.empty() ? nullptr : layer_.gain_.data(), layer_.epsilon_};
    for (size_t i = 0; i < layer_.parts_.size(); ++i) {
      if (layer_.parts_[i].quantized_as < i) continue;
      const BlockFormat& format = layer_.parts_[i].matrix.format();
      Scratch scratch;
      float* one_row = scratch.Take<float>(format.blocks * format.block);
      ForEachTile(first_tile, end_tile, [&](size_t row, size_t height) {
        kernels_.quantize(input + row * layer_.depth_, layer_.depth_, norm, format, one_row,
                          TileOf(i, row, height));
      });
    }
  }

  void Multiply(size_t piece) const {
    size_t index = layer_.gate_ ? 1 : 0, group = piece % groups_;
    for (; group >= GroupsOf(index); ++index) group -= GroupsOf(index);
    const Part& part = layer_.parts_[index];
    const size_t band = piece / groups_, panel = group * group_, channel = panel * kPanelWidth;
    const size_t panels = std::min(group_, part.matrix.panels() - panel);

    constexpr size_t kMostSums = std::max(kStreams, kMaxTileRows * kMaxTilePanels) * kPanelWidth;
    alignas(CacheLine) float sums[kMostSums], gate_sums[kMostSums];
    BlockEpilogue epilogue{};
    epilogue.sums = sums;
    epilogue.bias = part.bias.data() + channel;
    epilogue.channels = std::min(panels * kPanelWidth, part.matrix.channels() - channel);
    epilogue.sums_stride = panels * kPanelWidth;
    epilogue.stride = layer_.channels_;
    if (const auto& gate = layer_.gate_) {
      epilogue.gate_sums = gate_sums;
      epilogue.gate_bias = layer_.parts_[0].bias.data() + channel;
      epilogue.linear = gate->linear;
      epilogue.cubic = gate->cubic;
    }

    Scratch scratch;
    const Panels weights = PanelsOf(index, panel, panels, scratch);
    const Panels gate_weights = layer_.gate_ ? PanelsOf(0, panel, panels, scratch) : Panels{};

    // Between them, the band's tiles fetch the weights of the next piece.
    size_t fetched = 0;
    ForEachTile(
        band * tiles_ / bands_, (band + 1) * tiles_ / bands_, [&](size_t row, size_t height) {
          const auto multiply = [&](size_t which, const Panels& own, float* into) {
            const BlockMatrix& matrix = layer_.parts_[which].matrix;
            const uintptr_t next = reinterpret_cast<uintptr_t>(matrix.Panel(panel + panels));
            kernels_.multiply(TileOf(which, row, height), own.format, own.lines, panels,
                              next + std::min(fetched, panels * matrix.format().panel_bytes), into);
          };
          if (layer_.gate_) multiply(0, gate_weights, gate_sums);
          multiply(index, weights, sums);
          fetched += layer_.depth_ / kBlockStep * kLineBytes;

          const size_t at = row * layer_.channels_ + part.first_channel + channel;
          epilogue.rows = height;
          epilogue.residual = residual_ ? residual_ + at : nullptr;
          epilogue.output = output_ + at;
          kernels_.finish(epilogue);
        });
  }

 private:
  struct Panels {
    BlockFormat format;
    const uint8_t* lines;
  };

  // Several rows share the work of unpacking, which would otherwise cost each tile a fifth.
  Panels PanelsOf(size_t part, size_t first, size_t count, Scratch& scratch) const {
    const BlockMatrix& matrix = layer_.parts_[part].matrix;
    if (rows_ == 1 || matrix.format().bits == 8) return {matrix.format(), matrix.Panel(first)};
    const BlockFormat format = Unpacked(matrix.format());
    auto* lines = scratch.Take<uint8_t>(count * format.panel_bytes);
    kernels_.unpack(matrix.format(), matrix.Panel(first), count, lines);
    return {format, lines};
  }

  size_t GroupsOf(size_t part) const {
    return DivideUp(layer_.parts_[part].matrix.panels(), group_);
  }

  BlockTile TileOf(size_t part, size_t row, size_t height) const {
    const BlockFormat& format = layer_.parts_[part].matrix.format();
    return {inputs_[part].levels + row * format.blocks * format.block,
            inputs_[part].grids + row * format.blocks, height};
  }

  // Calls visit(row, height). The last tile falls apart into powers of two.
  template <typename Visit>
  void ForEachTile(size_t first, size_t end, Visit visit) const {
    const size_t full = kernels_.tile_rows, end_row = std::min(rows_, end * full);
    for (size_t row = first * full, height; row < end_row; row += height) {
      const size_t left = end_row - row;
      height = left >= full ? full : size_t{1} << (63 - __builtin_clzll(left));
      visit(row, height);
    }
  }

  const BlockLayer& layer_;
  const LanguageKernels& kernels_;
  size_t rows_;
  const float* residual_;
  float* output_;
  size_t group_, tiles_, bands_, groups_ = 0;
  Scratch scratch_;
  BlockTile inputs_[kMaxMatrices];
};

BlockLayer::BlockLayer(const LanguageKernels& kernels, const BlockRecipe& recipe)
    : kernels_(kernels), depth_(recipe.depth), epsilon_(recipe.norm.epsilon), gate_(recipe.gate) {
  if (recipe.norm.gain) gain_.assign(recipe.norm.gain, recipe.norm.gain + depth_);
  size_t before = 0;
  for (const BlockWeights& weights : recipe.matrices) {
    Part part{BlockMatrix(kernels, weights), {}, gate_ ? 0 : before, 0};
    part.bias.resize(part.matrix.panels() * kPanelWidth);
    if (recipe.bias) std::copy_n(recipe.bias + before, weights.channels, part.bias.begin());
    const auto is_alike = [&](const Part& other) {
      const BlockFormat &a = other.matrix.format(), &b = part.matrix.format();
      return a.block == b.block && a.middle == b.middle &&
             (a.levels >= Levels::kBounded) == (b.levels >= Levels::kBounded);
    };
    part.quantized_as = std::find_if(parts_.begin(), parts_.end(), is_alike) - parts_.begin();
    channels_ = part.first_channel + weights.channels;
    before += weights.channels;
    parts_.push_back(std::move(part));
  }
}

void BlockLayer::Run(const float* input, size_t rows, const float* residual, float* output,
                     const ParallelFor& parallel_for) const {
  if (rows == 0) return;
  const Pass pass(*this, rows, residual, output);
  constexpr size_t kQuantizingCost = 4;
  ShareOut(pass.tiles(), rows * depth_ * kQuantizingCost, parallel_for,
           [&](size_t first, size_t end) { pass.Quantize(input, first, end); });
  ShareOut(pass.pieces(), rows * depth_ * channels_, parallel_for, [&](size_t first, size_t end) {
    for (size_t piece = first; piece < end; ++piece) pass.Multiply(piece);
  });
}

}  // namespace fusewright
