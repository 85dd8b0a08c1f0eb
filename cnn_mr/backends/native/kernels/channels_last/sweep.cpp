// Runs several steps on one item after another, so that what one step writes is in the cache for the next.
#include "maps.h"

namespace channels_last {

// Each is followed by `bytes` bytes of the step's fields. A step that is `swapped` takes the far side for the near one.
struct StepInstruction {
  bool (*step)(const void* fields, int64_t bytes, Work& work);
  int64_t bytes, swapped;
};

// A whole tensor that the steps read or write.
struct Streamed {
  Maps maps;
  int64_t is_far;
};

struct Sweep {
  Cursor cursor;
  Vector<char> steps;
  Vector<Item> items;
  Vector<int64_t> tasks;  // Each one's first item, and the end of the last.
  Vector<Streamed> streamed;
  int64_t batch, near_height, far_height, band_floats;

  void run(Team& team) const {
    float* bands = team.local.take<float>(band_floats);
    Ahead ahead;
    if (team.measuring()) {
      int64_t most = 0;
      for (int64_t i = 0; i < items.size; i++) most = larger(most, run_steps({items[i], nullptr, Scratch(nullptr), ahead}));
      team.local.take<char>(most);
      return;
    }
    const Scratch scratch(team.local.take<char>(0));
    team.claim(tasks.size - 1, [&](int64_t task) {
      for (int64_t i = tasks[task]; i < tasks[task + 1]; i++) {
        const Item item = present(items[i]);
        if (!item.near.rows.count() && !item.starts) continue;
        ahead.restart();
        if (i + 1 < tasks[task + 1] || (team.threads == 1 && i + 1 < items.size)) look_at(present(items[i + 1]), item, ahead);
        run_steps({item, bands, scratch, ahead});
      }
    });
  }

  // Without the rows of samples that the batch lacks.
  Item present(Item item) const {
    auto cut = [count = cursor.count(batch)](Range& rows, int64_t height) {
      rows = {smaller(rows.first, count * height), smaller(rows.last, count * height)};
    };
    cut(item.near.rows, near_height), cut(item.far.rows, far_height);
    return item;
  }

  void look_at(const Item& next, const Item& now, Ahead& ahead) const {
    for (int64_t i = 0; i < streamed.size; i++) {
      const Maps& maps = streamed[i].maps;
      const Region& region = streamed[i].is_far ? next.far : next.near;
      const int64_t first = larger(region.rows.first, (streamed[i].is_far ? now.far : now.near).rows.last), row = maps.width * maps.pitch;
      if (region.channels.count() >= maps.channels) ahead.add(maps.data + first * row, (region.rows.last - first) * row * sizeof(float));
    }
  }

  // Returns the most temporary memory that one of them took.
  int64_t run_steps(const Work& work) const {
    int64_t most = 0;
    for (const char* next = steps.data; next < steps.data + steps.size;) {
      StepInstruction instruction;
      memcpy(&instruction, next, sizeof(instruction));
      next += sizeof(instruction) + instruction.bytes;
      Work step_work = work;
      if (instruction.swapped) step_work.near = work.far, step_work.far = work.near;
      if (!instruction.step(next - instruction.bytes, instruction.bytes, step_work)) __builtin_trap();
      most = larger(most, step_work.scratch.used());
    }
    return most;
  }
};
KERNEL(Sweep)

}  // namespace channels_last
