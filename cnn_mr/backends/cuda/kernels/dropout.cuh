// Dropout and stochastic depth. The mask is a hash, so the backward pass makes it again instead of reading it.

// MurmurHash3's finaliser.
INLINE unsigned mixed(unsigned bits) {
  bits = (bits ^ bits >> 16) * 0x85ebca6bu;
  bits = (bits ^ bits >> 13) * 0xc2b2ae35u;
  return bits ^ bits >> 16;
}

// Neurons are numbered as on the other back ends, by channel and then by pixel.
template <class Cursor, class Augmentations, class Layer, class Threshold, class Scale, bool Whole, class X>
struct Dropped {
  EXPRESSION {
    const Operands& o = spot.o;
    const Place place(Cursor::of(o), o.batch, o.skip, spot.sample());
    const unsigned seed = place.present ? Augmentations::value(o, place.in_block * kAugments + kSeed) : 0;
    const unsigned key = mixed(mixed(seed) + int(Layer::of(o)));
    auto is_kept = [&](int channel) {
      const unsigned neuron = Whole ? 0 : (channel - spot.sample()) * spot.area + spot.pixel;
      return place.present && int(mixed(key + neuron * 0x9e3779b9u) >> 8) >= int(Threshold::of(o));
    };
    const Run<V> x = X::of(spot);
    RETURN_EACH(v, is_kept(spot.channel + v) ? x.at[v] * Scale::of(o) : 0);
  }
};
