// lut_quantize: one table for the matrix, fitted on a sample of its groups by Lloyd's method, and a
// signed bfloat16 scale for each group. The sign lets a lopsided table face the group's outlier.
// Above 4 bits, the levels are evenly spaced, and only the scales are fitted.
#include <cmath>
#include <cstring>

#include "ops/lut_matmul/kernels.hpp"
#include "ops/lut_matmul/weights/build.hpp"

namespace tilery {
namespace {

using namespace ops::lut_matmul;

constexpr Checks kQuantizeChecks("lut_quantize");

using Levels = std::array<double, 16>;

// Near where the fit ends for bell-shaped weights, since Lloyd's method moves slowly.
Levels first_levels(int64_t bits) {
  if (bits == 4) return {-127, -102, -81, -64, -49, -35, -22, -10, 1, 12, 24, 37, 51, 67, 86, 109};
  if (bits == 3) return {-16, -10.5, -6.5, -3, 0.3, 3.6, 7.3, 12};
  if (bits == 2) return {-9, -3, 2, 7};
  if (bits == 1) return {-1, 1};
  refuse_width(bits);
}

// 4-bit tables span int8. The others are kept narrow, which is faster where there is no VNNI.
Levels rescaled(Levels levels, int64_t bits) {
  const double lowest = std::min(levels[0], 0.0);
  const double highest = std::max(levels[(1 << bits) - 1], 0.0);
  const double reach = bits == 4 ? 127 : kNarrowWeights;
  const double factor = reach / (bits >= 3 ? std::max(-lowest, highest) : highest - lowest);
  for (double& level : levels) level *= factor;
  return levels;
}

// With fewer levels, it pays to leave the extreme weight further outside them.
Fit fit_for(const Levels& levels, int64_t bits) {
  Fit fit{.bits = bits};
  std::ranges::transform(levels, fit.levels,
                         [](double level) { return static_cast<float>(level); });
  const double nearest = bits >= 3 ? 0.94 : 1;
  const double growth = bits == 4 ? 1.03 : bits == 3 ? 1.06 : 1.2;
  constexpr int kAtLowEnd = 9;
  int next = 0;
  for (const auto& [end, count] :
       {std::pair{levels[0], kAtLowEnd}, {levels[(1 << bits) - 1], kCandidates - kAtLowEnd}}) {
    double reach = nearest;
    for (int i = 0; i < count; ++i, reach *= growth)
      fit.candidates[next++] = static_cast<float>(end * reach);
  }
  return fit;
}

// Even levels have no better side. Their extreme weight is tried at the few levels nearest the end.
Fit even_fit(int64_t bits) {
  Fit fit{.bits = bits};
  const auto end = static_cast<float>(1 << (bits - 1));
  const float step = bits == 5 ? 0.2F : bits == 6 ? 0.3F : 0.5F;
  for (int i = 0; i < kCandidates; ++i) fit.candidates[i] = step * static_cast<float>(i - 2) - end;
  return fit;
}

class Quantizer {
 public:
  Quantizer(const TensorView& weight, const WeightShape& shape, const WeightFormat& format)
      : weight_(weight), shape_(shape), format_(format) {}

  LutWeights run(const Context& context) const {
    std::array<int8_t, 16> table{static_cast<int8_t>(-(1 << (format_.bits - 1)))};
    const Fit fit = format_.is_even() ? even_fit(format_.bits) : fit_table(table);
    WeightsBuilder builder(kQuantizeChecks, format_, shape_,
                           repeated_table(table.data(), format_, shape_), context);
    Storage<float> rows(n_ > 0 ? builder.workers().count() * k_ : 0);
    return builder.build([&](const WeightsBuilder::Column& column) {
      float* row = rows.data() + column.worker * k_;
      const int64_t n = column.expert * shape_.n + column.n;
      read(n, {0, k_}, row);
      for (int64_t group = 0; group < groups_; ++group) {
        const Range depth = depth_of(group);
        const BFloat16 scale = kernels_.fit_group(fit, row + depth.begin, depth.size(),
                                                  column.rows[kCodes] + depth.begin);
        if (std::isnan(to_float(scale))) refuse_first_not_finite(n, row);
        std::memcpy(column.rows[kScales] + group * sizeof scale, &scale, sizeof scale);
      }
    });
  }

 private:
  static float to_float(BFloat16 value) { return std::bit_cast<float>(uint32_t{value.bits} << 16); }

  Range depth_of(int64_t group) const {
    const int64_t begin = group * format_.group_k;
    return {begin, begin + lesser(format_.group_k, k_ - begin)};
  }

  // The rows of all the experts are counted in one run.
  TensorView row_at(int64_t n) const {
    return row_of(shape_.part_of(weight_, n / shape_.n), n % shape_.n);
  }

  void read(int64_t n, Range depth, float* to) const {
    const TensorView row = row_at(n);
    if (row.strides[0] == 1 && row.dtype != DType::float64)
      return kernels_.widen_row(row.dtype, row_start(row, depth.begin), depth.size(), to);
    for (int64_t k = depth.begin; k < depth.end; ++k)
      *to++ = static_cast<float>(element_at(row, k));
  }

  void refuse_first_not_finite(int64_t n, const float* row) const {
    const int64_t k = std::find_if(row, row + k_, [](float x) { return !std::isfinite(x); }) - row;
    kQuantizeChecks.fail("weight[", shape_.experts > 0 ? concat(n / shape_.n, "][") : "",
                         n % shape_.n, "][", k, "] is ", element_at(row_at(n), k),
                         ", but must be finite in float32");
  }

  Fit fit_table(std::array<int8_t, 16>& table) const {
    Levels levels = fit_levels();
    for (size_t i = 0; i < table.size(); ++i) {
      levels[i] = std::floor(levels[i] + 0.5);
      table[i] = static_cast<int8_t>(levels[i]);
    }
    return fit_for(levels, format_.bits);
  }

  Levels fit_levels() const {
    constexpr int kRounds = 6;
    const int64_t all = n_ * groups_;
    const int64_t size = clamp(k_, 1, format_.group_k);
    // All the rounds together cost a fraction of the pass over a large matrix.
    const int64_t count = lesser(ceil_div(clamp(n_ * k_ / 32, 1 << 13, 1 << 17), size), all);
    std::vector<std::vector<float>> sample(count);
    for (int64_t i = 0; i < count; ++i) {
      // One from each stretch, but not from the same place in each, which could be one column.
      const Range stretch = even_share(all, count, i);
      const int64_t index = stretch.begin + (i * 2654435761 >> 8) % stretch.size();
      sample[i].resize(depth_of(index % groups_).size());
      read(index / groups_, depth_of(index % groups_), sample[i].data());
    }
    Levels levels = rescaled(first_levels(format_.bits), format_.bits);
    std::vector<uint8_t> codes(count > 0 ? size : 0);
    for (int round = 0; round < kRounds; ++round) {
      const Fit fit = fit_for(levels, format_.bits);
      Levels products{};
      Levels squares{};
      for (const std::vector<float>& group : sample) {
        const double scale =
            to_float(kernels_.fit_group(fit, group.data(), std::ssize(group), codes.data()));
        for (size_t i = 0; i < group.size() && std::isfinite(scale); ++i) {
          products[codes[i]] += scale * group[i];
          squares[codes[i]] += scale * scale;
        }
      }
      for (int i = 0; i < 1 << format_.bits; ++i) {
        if (squares[i] > 0) levels[i] = products[i] / squares[i];
      }
      std::sort(levels.begin(), levels.begin() + (1 << format_.bits));
      levels = rescaled(levels, format_.bits);
    }
    return levels;
  }

  const TensorView& weight_;
  WeightShape shape_;
  WeightFormat format_;
  int64_t n_ = greater(shape_.experts, 1) * shape_.n;
  int64_t k_ = shape_.k;
  int64_t groups_ = ceil_div(k_, format_.group_k);
  const FitEntries& kernels_ = fit_entries(kQuantizeChecks);
};

}  // namespace

LutWeights lut_quantize(const TensorView& weight, int64_t bits, int64_t group_size,
                        const Context& context) {
  const WeightShape shape = WeightShape::of(kQuantizeChecks, "weight", weight, "K");
  kQuantizeChecks.dtype("weight", weight.dtype,
                        {DType::float32, DType::float16, DType::bfloat16, DType::float64});
  kQuantizeChecks.in_range("group_size", group_size, 1, kInt64Max);
  const WeightFormat format = format_of(bits, {greater(shape.n, 1), group_size}, DType::bfloat16);
  validate(format, shape.n, shape.k, kQuantizeChecks);
  kQuantizeChecks.in_range("the number of rows", shape.experts * shape.n, 0, kInt32Max);
  return Quantizer(weight, shape, format).run(context);
}

}  // namespace tilery
