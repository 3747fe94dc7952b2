#include "cases.h"

#include <cstring>
#include <limits>
#include <random>
#include <stdexcept>

namespace fusewright::fuzz {
namespace {

using ort::Type;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

class Maker {
 public:
  Maker(const ort::CustomOp* op, uint64_t seed) : name_(op->GetName(op)), random_(seed) {
    node_.op = op;
  }

  Case Make() {
    MakeSound();
    // Nearly any damage has the first refused, and it would seldom reach its kernel.
    for (int count = Below(Is("ByteWinograd") ? 3 : 4); count > 0; --count) Damage();
    for (auto& input : node_.inputs) {
      if (input) Fill(*input);
    }
    return std::move(node_);
  }

 private:
  int64_t Below(int64_t limit) { return random_() % limit; }
  bool OneIn(int64_t odds) { return Below(odds) == 0; }
  template <typename T>
  T Pick(std::initializer_list<T> choices) {
    return choices.begin()[Below(choices.size())];
  }
  int64_t Length() { return Pick({1, 1, 2, 3, 4, 7, 9, 13, 40}); }
  int64_t Width() { return Pick({1, 1, 2, 3, 4, 15, 16, 17, 33}); }
  // Around the limits that the library checks, and those of each integer type.
  int64_t OddInt() {
    if (OneIn(3)) return Pick<int64_t>({0, 0, 0, 1, 2, -1, INT64_MAX, INT64_MIN});
    return (int64_t{1} << Pick({4, 8, 12, 16, 19, 20, 20, 20, 31, 32, 42, 62})) +
           Pick({0, 0, -1, 1});
  }
  float OddFloat() { return Pick({0.0f, -1.0f, 1e-45f, 3e38f, -3e38f, kInfinity, kNan}); }

  bool Is(const char* part) const { return name_.find(part) != std::string::npos; }
  void Set(const char* name, Attribute value) { node_.attributes[name] = std::move(value); }

  void Add(Ints shape, bool is_constant = false) {
    const Type type = node_.op->GetInputType(node_.op, node_.inputs.size());
    const Type chosen = type == Type::kAny ? Pick({Type::kUint8, Type::kFloat}) : type;
    node_.inputs.push_back(Tensor{chosen, std::move(shape), is_constant});
  }

  void MakeSound() {
    node_.attributes = {{"abi", int64_t{1}},
                        {"scale", 0.5f},
                        {"algorithm", std::string(Pick({"direct", "winograd", "int16"}))},
                        {"input_zero_point", Below(256)},
                        {"output_zero_point", Below(256)}};
    if (Is("Block")) return MakeBlockLayer();
    if (Is("CachedAttention")) return MakeCachedAttention();
    if (Is("Lstm") || Is("Gru")) return MakeRecurrent();
    if (Is("ByteWinograd")) return MakeDenseConv();
    if (Is("Conv")) return MakeConv();
    if (Is("MatMul")) return MakeMatMul();
    if (Is("Attention")) return MakeAttention();
    const int64_t channels = Width();
    const Ints images{1 + Below(2), Length(), Length(), channels};
    Add(images);
    if (Is("Elementwise")) return AddEpilogue(images, OneIn(3) ? 1 : channels);
    if (Is("LayerNorm")) {
      Add({channels}, true);
      Add({channels}, true);
      return Set("epsilon", 1e-5f);
    }
    if (Is("RmsNorm")) {
      Add({channels}, true);
      return Set("epsilon", 1e-5f);
    }
    if (Is("RepeatPixels")) return Set("factors", Ints{1 + Below(3), 1 + Below(3)});
    if (Is("Global") || Is("QuantizeToChannelsLast")) return;
    if (!Is("Pool")) throw std::logic_error("cases.cc has no sound node of " + name_);
    Set("kernel_shape", Ints{1 + Below(3), 1 + Below(3)});
    Set("ceil_mode", Below(2));
    Set("count_include_pad", Below(2));
    SetWindow();
  }

  void SetWindow() {
    for (const char* name : {"strides", "dilations"}) {
      Set(name, Ints{Pick({1, 1, 1, 2, 3}), Pick({1, 1, 1, 2, 3})});
    }
    Set("pads", Ints{Below(3), Below(3), Below(3), Below(3)});
  }

  void MakeConv() {
    const bool is_depthwise = OneIn(3);
    const int64_t groups = is_depthwise ? Width() : Pick({1, 1, 1, 2, 3});
    const int64_t inputs = is_depthwise ? 1 : Width();
    const int64_t outputs = groups * (is_depthwise ? 1 : Width());
    const int64_t batch = 1 + Below(2);
    Add({batch, Length(), Length(), groups * inputs});
    Add({outputs, inputs, Pick({1, 2, 3, 3, 3}), Pick({1, 2, 3, 3, 3})}, true);
    Set("group", groups);
    SetWindow();
    AddEpilogue({batch, 1, 1, outputs}, outputs);
  }

  void MakeDenseConv() {
    const int64_t inputs = 31 + Width(), outputs = 15 + Width();
    Add({1 + Below(2), 2 + Length(), 2 + Length(), inputs});
    Add({outputs, inputs, 3, 3}, true);
    SetWindow();
    Set("group", int64_t{1});
    for (const char* name : {"strides", "dilations"}) Set(name, Ints{1, 1});
    AddEpilogue({1, 1, 1, outputs}, outputs);
  }

  void MakeRecurrent() {
    const int64_t steps = Below(4), batch = Below(4), depth = Width(), hidden = Width();
    const int64_t count = 1 + Below(2), channels = (Is("Lstm") ? 4 : 3) * hidden;
    Add({steps, batch, depth});
    for (const int64_t columns : {depth, hidden}) {
      Add({count, channels, columns}, true);
      Add({count, channels, 1}, true);
    }
    Add({count, 2 * channels}, true);
    for (int states = Is("Lstm") ? 2 : 1; states > 0; --states)
      Add({count, OneIn(2) ? 1 : batch, hidden});
    if (OneIn(2)) {
      Add({batch});
      Preset({batch},
             std::vector(batch, static_cast<int32_t>(OneIn(8) ? OddInt() : Below(steps + 1))));
    }
    Set("hidden_size", hidden);
    Set("direction", std::string(count == 2 ? "bidirectional" : Pick({"forward", "reverse"})));
    Set("linear_before_reset", Below(2));
  }

  void MakeMatMul() {
    const int64_t depth = Width(), channels = Width(), transposed = Below(2);
    Ints shape(Below(4));
    for (int64_t& size : shape) size = Length();
    shape.push_back(depth);
    Add(shape);
    Add(transposed ? Ints{channels, depth} : Ints{depth, channels}, true);
    Set("transposed", transposed);
    for (int count = Is("Dynamic") ? 2 : 0; count > 0; --count) Add({depth}, true);
    shape.back() = channels;
    AddEpilogue(shape, channels);
  }

  void MakeAttention() {
    const int64_t batch = 1 + Below(2), heads = 1 + Below(3);
    const int64_t queries = Length(), keys = Length(), width = Width();
    Add({batch, queries, heads, width});
    Add({batch, keys, Pick<int64_t>({heads, 1}), width});
    Add({batch, keys, heads, Width()});
    if (OneIn(2)) Add(Partner({batch, heads, queries, keys}));
  }

  void MakeBlockLayer() {
    const int64_t depth = Pick({1, 16, 17, 64, 70}), count = Is("MatMul")  ? 1
                                                             : Is("Gated") ? 2
                                                                           : 2 + Below(2);
    Ints shape(Below(3)), bits;
    for (int64_t& size : shape) size = Pick({1, 1, 2, 5, 13});
    shape.push_back(depth);
    Add(shape);
    Add({depth}, true);
    Add({0}, true);
    for (int64_t i = 0, channels = Width(); i < count; ++i) {
      const int64_t block = Pick({16, 32, 64}), blocks = (depth + block - 1) / block;
      if (!Is("Gated")) channels = Width();
      bits.push_back(Pick({4, 8}));
      Add({channels, blocks, block * bits.back() / 8}, true);
      Add({channels, blocks}, true);
      Add({channels, blocks, 1}, true);
      if (OneIn(2)) Preset({1, 1, 1}, std::vector<uint8_t>(1, 1 << (bits.back() - 1)));
      node_.inputs[2]->shape[0] += shape.back() = channels;
    }
    if (count == 1 && OneIn(2)) Add(Partner(shape));
    node_.attributes = {{"abi", int64_t{2}}, {"depth", depth},
                        {"bits", bits},      {"normalizes", Below(2)},
                        {"epsilon", 1e-5f},  {"gate", std::vector{1.0f, 0.1f}}};
  }

  void MakeCachedAttention() {
    const int64_t batch = 1 + Below(2), shared = 1 + Below(2), heads = shared * (1 + Below(3));
    const int64_t tokens = Pick({1, 1, 2, 9, 20}), past = Pick({0, 1, 7, 70}), width = Width();
    Add({batch, tokens, (heads + 2 * shared) * width});
    const Ints cache{batch, shared, past + Pick<int64_t>({0, tokens + 3}), width};
    Add(cache);
    Add(cache);
    for (const int64_t less : {1, 0}) {
      const Ints shape{less ? batch : 1};
      Add(shape);
      Preset(shape, std::vector(shape[0],
                                static_cast<int32_t>(OneIn(30) ? OddInt() : past + tokens - less)));
    }
    const Ints angles{past + tokens, Below(width / 2 + 1)};
    for (int count = OneIn(3) ? 0 : 2; count > 0; --count) Add(angles);
    node_.attributes = {{"abi", int64_t{2}},      {"heads", heads},
                        {"shared_heads", shared}, {"window", Pick<int64_t>({1, 5, INT32_MAX})},
                        {"scale", 0.5f},          {"interleaved", Below(2)}};
  }

  // For a last input that random bytes would nearly never suit.
  template <typename T>
  void Preset(Ints shape, const std::vector<T>& values) {
    const auto* bytes = reinterpret_cast<const uint8_t*>(values.data());
    node_.inputs.back()->shape = std::move(shape);
    node_.inputs.back()->bytes.assign(bytes, bytes + values.size() * sizeof(T));
  }

  void AddEpilogue(const Ints& output, int64_t channels) {
    if (Is("Sums")) return;
    Add({channels}, true);
    Add({channels}, true);
    using Form = std::pair<const char*, size_t>;
    std::string steps;
    std::vector<float> arguments;
    const auto add_step = [&](Form form) {
      steps += (steps.empty() ? "" : " ") + std::string(form.first);
      arguments.resize(arguments.size() + form.second, 0.25f);
    };
    for (int count = Below(3); count > 0; --count) {
      add_step(Pick<Form>({{"clip", 2},
                           {"leaky_relu", 1},
                           {"affine", 2},
                           {"hard_gate", 4},
                           {"curve", 8},
                           {"gate", 8}}));
    }
    if (OneIn(2)) {
      add_step({Pick({"add", "multiply"}), 2});
      Add(Partner(output));
    }
    Set("steps", steps);
    Set("step_arguments", arguments);
  }

  // A shape that broadcasts with this one: smaller along some axes, and larger along others.
  Ints Partner(Ints shape) {
    for (int64_t& size : shape) {
      if (OneIn(4)) size = size == 1 ? Below(4) : 1;
    }
    if (OneIn(4)) shape.erase(shape.begin(), shape.begin() + Below(shape.size() + 1));
    if (OneIn(6)) shape.insert(shape.begin(), Below(3));
    return shape;
  }

  void Damage() {
    if (OneIn(3)) return DamageInput();
    // The lists decide the sizes, so they get most of the damage.
    auto entry = node_.attributes.begin();
    for (int tries = 0; tries < 4; ++tries) {
      entry = std::next(node_.attributes.begin(), Below(node_.attributes.size()));
      if (std::holds_alternative<Ints>(entry->second)) break;
    }
    if (OneIn(20)) return static_cast<void>(node_.attributes.erase(entry));
    std::visit([&](auto& value) { Damage(value); }, entry->second);
  }

  void Damage(int64_t& value) { value = OddInt(); }
  void Damage(float& value) { value = OddFloat(); }
  void Damage(std::string& text) { text += Pick({" ", " add", " multiply", " gate", "x"}); }
  template <typename T>
  void Damage(std::vector<T>& values) {
    if (values.empty() || OneIn(8)) return values.resize(Below(6), 1);
    T odd;
    Damage(odd);
    if (OneIn(2)) return values.assign(values.size(), odd);
    values[Below(values.size())] = odd;
  }

  void DamageInput() {
    const size_t index = Below(node_.inputs.size());
    auto& input = node_.inputs[OneIn(2) ? 0 : index];
    if (!input) return;
    const size_t position = &input - node_.inputs.data();
    if (node_.op->GetInputCharacteristic(node_.op, position) == ort::Presence::kOptional &&
        OneIn(4)) {
      return OneIn(2) ? input.reset() : node_.inputs.pop_back();
    }
    if (node_.op->GetInputType(node_.op, position) == Type::kAny && OneIn(4)) {
      input->type = Pick({Type::kInt8, Type::kInt32});
    } else if (OneIn(20)) {
      input->is_constant = false;
    } else {
      Damage(input->shape);
    }
  }

  void Fill(Tensor& tensor) {
    const std::vector<uint8_t> preset = tensor.bytes;
    for (int64_t& size : tensor.shape) size = std::max<int64_t>(size, 0);
    // An empty tensor takes no memory, however long its other axes are.
    while (!Allocate(tensor)) tensor.shape[Below(tensor.shape.size())] = Below(2);
    if (preset.size() == tensor.bytes.size()) return static_cast<void>(tensor.bytes = preset);
    const bool has_odd_values = OneIn(tensor.is_constant ? 20 : 3);
    for (size_t at = 0; at < tensor.bytes.size(); at += sizeof(float)) {
      const uint32_t bits = random_();
      const float number = has_odd_values && OneIn(9) ? OddFloat() : bits * 0x1p-30f - 2;
      const void* from = tensor.type == Type::kFloat ? static_cast<const void*>(&number) : &bits;
      std::memcpy(&tensor.bytes[at], from, std::min(sizeof(float), tensor.bytes.size() - at));
    }
  }

  const std::string name_;
  std::mt19937_64 random_;
  Case node_;
};

}  // namespace

Case MakeCase(const ort::CustomOp* op, uint64_t seed) { return Maker(op, seed).Make(); }

}  // namespace fusewright::fuzz
