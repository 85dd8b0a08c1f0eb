// Arranges a convolution's weights as its product reads them, and brings their gradients back from that arrangement.
// w, dw: [K][C][R][S]
#include "filters.h"
#include "norm.h"

namespace channels_last {

// With coefficients, each filter is multiplied by its channel's scale.
struct PackFilters {
  Vector<float> w;
  Coefficients coefficients;
  Maps packed;
  Filters filters;

  void run(Team& team) const {
    const int64_t taps = filters.taps, stride = filters.block_stride(), each = filters.channels_a_word();
    Lanes* tile = team.local.take<Lanes>(kLanes * each * taps);  // [channel][tap]
    if (team.measuring()) return;
    filters.share(team, [&](int64_t block, Range channels) {
      const Range gathered = {channels.first * each, smaller(channels.last * each, filters.depth())};
      gather(block * kLanes, gathered, tile);
      if (coefficients.size) scale(block * kLanes, gathered, tile);
      if (each > 1) make_words(gathered.count(), tile);
      else if (filters.type == Type::kBfloat16)
        for (Part *value = tile->part, *end = tile[gathered.count() * taps].part; value < end; value++) *value = Part(Bfloat16::rounded(*value) & 0xffff0000u);
      for (int64_t c = channels.first; c < channels.last; c++) {
        const Lanes* filter = tile + (c - channels.first) * taps;
        auto tap = [&](int64_t i) -> const Lanes& { return filter[filters.flipped ? taps - 1 - i : i]; };
        Lanes* out = packed.lanes();
        if (filters.form == Form::kPatches)
          for (int64_t i = 0; i < taps; i++) out[block * stride + channels.first * (taps - 1) + i * channels.count() + c] = tap(i);
        if (filters.form == Form::kScatter)
          for (int64_t i = 0; i < taps; i++) out[(block * taps + i) * stride + c] = filter[i];
        if (filters.form != Form::kWinograd) continue;
        for (int p = 0; p < kParts; p++) {
          auto from = [&](int r, int s) { return tap(r * 3 + s).part[p]; };
          auto to = [&, first = out + block * stride + c, point = filters.point_stride()](int r, int s, Part value) {
            store_streaming(first[(r * 6 + s) * point].part + p, value);
          };
          each > 1 ? winograd::transform<whole_winograd::G>(from, to) : winograd::transform<winograd::G>(from, to);
        }
      }
    });
  }

  void scale(int64_t column, Range channels, Lanes* tile) const {
    for (int64_t c = channels.first; c < channels.last; c++, tile += filters.taps)
      for (int p = 0; p < kParts; p++) {
        const Part factor = filters.flipped ? splat(coefficients.at(kScale, c)) : load(&coefficients.at(kScale, column + p * kWidth));
        for (int64_t i = 0; i < filters.taps; i++) tile[i].part[p] *= factor;
      }
  }

  // In place. The earliest channel gets a word's lowest bits, as it does in the maps.
  void make_words(int64_t channels, Lanes* tile) const {
    const int64_t taps = filters.taps, each = values_a_word(filters.type), bits = 32 / each;
    for (int64_t first = 0; first < channels; first += each)
      for (int64_t i = 0; i < taps; i++)
        for (int p = 0; p < kParts; p++) {
          Words word = {};
          for (int64_t c = first; c < smaller(first + each, channels); c++) {
            const Part value = tile[c * taps + i].part[p];
            const Words own = filters.type == Type::kBfloat16 ? Bfloat16::rounded(value) >> 16 : Words(__builtin_convertvector(value, IntPart));
            word |= (own & ((1u << bits) - 1)) << uint32_t(bits * (c - first));
          }
          tile[first / each * taps + i].part[p] = Part(word);
        }
  }

  void gather(int64_t column, Range channels, Lanes* tile) const {
    const int64_t taps = filters.taps, columns = smaller<int64_t>(kLanes, filters.columns() - column);
    if (columns < kLanes) memset(tile, 0, channels.count() * taps * sizeof(Lanes));
    if (!filters.flipped) {
      for (int64_t lane = 0; lane < columns; lane++) {
        const float* from = &w[((column + lane) * filters.inputs + channels.first) * taps];
        for (int64_t i = 0, count = channels.count() * taps; i < count; i++) tile[i][lane] = from[i];
      }
      return;
    }
    for (int64_t k = channels.first; k < channels.last; k++, tile += taps) {
      const float* from = &w[(k * filters.inputs + column) * taps];
      if (taps == 1) memcpy(tile, from, columns * sizeof(float));
      else
        for (int64_t lane = 0; lane < columns; lane++)
          for (int64_t i = 0; i < taps; i++) tile[i][lane] = from[lane * taps + i];
    }
  }
};
KERNEL(PackFilters)

// Adds up the slots of `sums` in their order. Its filters are not flipped.
struct UnpackGradient {
  Maps sums;
  Vector<float> dw;
  Filters filters;
  int64_t slots;

  void run(Team& team) const {
    const int64_t taps = filters.taps, size = filters.size();
    Lanes* tile = team.local.take<Lanes>(kLanes * taps);  // [channel][tap]
    if (team.measuring()) return;
    auto added = [&](const Lanes* first, int p) {
      Part sum = first->part[p];
      for (int64_t slot = 1; slot < slots; slot++) sum += first[slot * size].part[p];
      return sum;
    };
    filters.share(team, [&](int64_t block, Range channels) {
      const Lanes* in = sums.lanes() + block * filters.block_stride();
      for (int64_t c = channels.first; c < channels.last; c++)
        for (int p = 0; p < kParts; p++) {
          Lanes* filter = tile + (c - channels.first) * taps;
          if (filters.form == Form::kPatches)
            for (int64_t i = 0; i < taps; i++) filter[i].part[p] = added(in + channels.first * (taps - 1) + i * channels.count() + c, p);
          else
            winograd::transform<winograd::Gt>([&, point = filters.point_stride()](int r, int s) { return fetch_after(in + (r * 6 + s) * point + c), added(in + (r * 6 + s) * point + c, p); },
                                              [&](int r, int s, Part value) { filter[r * 3 + s].part[p] = value; });
        }
      for (int64_t lane = 0; lane < smaller<int64_t>(kLanes, filters.outputs - block * kLanes); lane++) {
        float* to = &dw[((block * kLanes + lane) * filters.inputs + channels.first) * taps];
        for (int64_t i = 0, count = channels.count() * taps; i < count; i++) to[i] = tile[i][lane];
      }
    });
  }
};
KERNEL(UnpackGradient)

// A normalisation was folded into a convolution. From the gradients of the folded weights, in dw, and of the folded
// biases, in `totals`, this finds those of both layers' own. The coefficients' mean is less the convolution's bias.
struct UnfoldGradient {
  Vector<float> w;
  Coefficients coefficients;
  Vector<float> totals, dw, db, dscale, dshift;

  void run(Team& team) const {
    if (team.measuring()) return;
    const Range channels = team.share(totals.size);
    const int64_t size = w.size / totals.size;
    for (int64_t k = channels.first; k < channels.last; k++) {
      const float scale = coefficients.at(kScale, k), *__restrict weights = &w[k * size];
      float* __restrict gradients = &dw[k * size];
      double sums[kLanes] = {}, sum = 0;
      int64_t first = 0;
      for (; first + kLanes <= size; first += kLanes)
        for (int i = 0; i < kLanes; i++) sums[i] += double(weights[first + i]) * gradients[first + i];
      for (int64_t i = first; i < size; i++) sum += double(weights[i]) * gradients[i];
      for (double part : sums) sum += part;
      for (int64_t i = 0; i < size; i++) gradients[i] *= scale;
      dscale[k] = (sum - double(coefficients.at(kMean, k)) * totals[k]) * coefficients.at(kInverse, k);
      db[k] = scale * totals[k], dshift[k] = totals[k];
    }
  }
};
KERNEL(UnfoldGradient)

}  // namespace channels_last
