// How a convolution's weights are arranged for its product.
#pragma once

#include "../winograd.h"
#include "product.h"
#include "whole_winograd.h"

namespace channels_last {

enum class Form : int64_t { kPatches, kWinograd, kScatter };

// [point][block of 16 columns][term]. The columns are the output channels, and the terms the inputs that each sees,
// in the order [block of 16 channels][tap][channel]. If it is `flipped` the two sides swap, and the taps are reversed.
// In Winograd's form the taps become points, and to scatter they become blocks: [block of 16 channels][tap].
// If the `type` is narrow, a word of several channels takes the place of each channel in those terms.
// Winograd's transforms would magnify bfloat16's errors, so there the weights are rounded and then stay float32.
struct Filters {
  int64_t outputs, inputs, taps;
  Form form;
  int64_t flipped;
  Type type;

  int64_t columns() const { return flipped ? inputs : outputs; }
  int64_t depth() const { return flipped ? outputs : inputs; }
  int64_t channels_a_word() const { return form == Form::kWinograd && type == Type::kBfloat16 ? 1 : values_a_word(type); }
  int64_t words() const { return divide_up(depth(), channels_a_word()); }
  int64_t blocks() const { return divide_up(columns(), kLanes); }
  int64_t block_stride() const { return (form == Form::kPatches ? words() * taps : words()) | 1; }
  int64_t point_stride() const { return blocks() * block_stride() | 1; }
  int64_t size() const { return point_stride() * (form == Form::kWinograd ? winograd::kPoints : form == Form::kScatter ? taps : 1); }

  Blocks of(const Maps& packed, int64_t slot = 0) const { return {packed.lanes() + slot * size(), 1, block_stride()}; }

  // Calls body(block of columns, Range of the 16 or fewer words that are terms) for this thread's share.
  template <class Body>
  INLINE void share(const Team& team, Body body) const {
    team.share(blocks(), divide_up(words(), kLanes), [&](int64_t block, Range term_blocks) {
      for (int64_t c = term_blocks.first * kLanes; c < term_blocks.last * kLanes; c += kLanes)
        body(block, Range{c, smaller(c + kLanes, words())});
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

// For whole numbers, those are each filter's total, which this multiplies, as int32.
inline Blocks multiplied_totals(const Vector<float>& totals, int32_t factor, Work& work) {
  const Blocks start = biases(totals, work);
  if (!work.measuring())
    for (Part *total = start.data->part, *end = total + work.near.parts(); total < end; total++)
      *total = Part(Words(__builtin_convertvector(*total, IntPart)) * uint32_t(factor));
  return start;
}

}  // namespace channels_last
