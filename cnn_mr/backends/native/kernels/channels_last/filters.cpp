// Arranges a convolution's weights as its product reads them, and brings their gradients back from that arrangement.
// w, dw: [K][C][R][S]
#include "filters.h"

namespace channels_last {

struct PackFilters {
  Vector<float> w;
  Maps packed;
  Filters filters;

  void run(Team& team) const {
    const int64_t taps = filters.taps, stride = filters.block_stride();
    Lanes* tile = team.local.take<Lanes>(kLanes * taps);  // [channel][tap]
    if (team.measuring()) return;
    filters.share(team, [&](int64_t block, Range channels) {
      gather(block * kLanes, channels, tile);
      for (int64_t c = channels.first; c < channels.last; c++) {
        const Lanes* filter = tile + (c - channels.first) * taps;
        auto tap = [&](int64_t i) -> const Lanes& { return filter[filters.flipped ? taps - 1 - i : i]; };
        Lanes* out = packed.lanes();
        if (filters.form == Form::kPatches)
          for (int64_t i = 0; i < taps; i++) out[block * stride + channels.first * (taps - 1) + i * channels.count() + c] = tap(i);
        if (filters.form == Form::kScatter)
          for (int64_t i = 0; i < taps; i++) out[(block * taps + i) * stride + c] = filter[i];
        if (filters.form == Form::kWinograd)
          for (int p = 0; p < kParts; p++)
            winograd::transform<winograd::G>([&](int r, int s) { return tap(r * 3 + s).part[p]; },
                                             [&, to = out + block * stride + c, point = filters.point_stride()](int r, int s, Part value) {
                                               store_streaming(to[(r * 6 + s) * point].part + p, value);
                                             });
      }
    });
  }

  void gather(int64_t column, Range channels, Lanes* tile) const {
    const int64_t taps = filters.taps, columns = smaller<int64_t>(kLanes, filters.columns() - column);
    if (columns < kLanes) memset(tile, 0, kLanes * taps * sizeof(Lanes));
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

}  // namespace channels_last
