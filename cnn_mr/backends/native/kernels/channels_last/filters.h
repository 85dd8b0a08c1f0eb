// How a convolution's weights are arranged for its product.
#pragma once

#include "../winograd.h"
#include "product.h"

namespace channels_last {

enum class Form : int64_t { kPatches, kWinograd, kScatter };

// [point][block of 16 columns][term]. The columns are the output channels, and the terms the inputs that each sees,
// in the order [block of 16 channels][tap][channel]. If it is `flipped` the two sides swap, and the taps are reversed.
// In Winograd's form the taps become points, and to scatter they become blocks: [block of 16 channels][tap].
struct Filters {
  int64_t outputs, inputs, taps;
  Form form;
  int64_t flipped;

  int64_t columns() const { return flipped ? inputs : outputs; }
  int64_t depth() const { return flipped ? outputs : inputs; }
  int64_t blocks() const { return divide_up(columns(), kLanes); }
  int64_t block_stride() const { return (form == Form::kPatches ? depth() * taps : depth()) | 1; }
  int64_t point_stride() const { return blocks() * block_stride() | 1; }
  int64_t size() const { return point_stride() * (form == Form::kWinograd ? winograd::kPoints : form == Form::kScatter ? taps : 1); }

  Blocks of(const Maps& packed, int64_t slot = 0) const { return {packed.lanes() + slot * size(), 1, block_stride()}; }

  // Calls body(block of columns, Range of the 16 or fewer channels that are terms) for this thread's share.
  template <class Body>
  INLINE void share(const Team& team, Body body) const {
    team.share(blocks(), divide_up(depth(), kLanes), [&](int64_t block, Range term_blocks) {
      for (int64_t c = term_blocks.first * kLanes; c < term_blocks.last * kLanes; c += kLanes)
        body(block, Range{c, smaller(c + kLanes, depth())});
    });
  }
};

// The biases of a region's channels, as the rows that a product starts from.
inline Blocks biases(const Vector<float>& b, Work& work) {
  Lanes* copy = work.scratch.take<Lanes>(work.near.blocks());
  if (work.measuring() || !b.size) return Blocks::zeros();
  copy[work.near.blocks() - 1] = {};
  memcpy(copy, &b[work.near.channels.first], work.near.channels.count() * sizeof(float));
  return {copy, 0, 1};
}

}  // namespace channels_last
