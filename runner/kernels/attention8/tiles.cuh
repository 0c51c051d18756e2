// What quantize.cu and attend.cu share: their argument, and the tiles that one hands to the other.
//
// A tile holds the keys and values of 128 tokens in one head, byte for byte as the tensor cores
// want them in shared memory, so that one plain copy loads it. The last token fills spare places.

#include "plan.h"  // The constants of plan.py.
#include "ptx.cuh"

// The keys, [TILE, WIDTH] in int8; the values, transposed to [WIDTH, TILE], in e4m3; eight more
// rows of ones, whose product with the weights is their sum; then the two scales.
constexpr u32 VALUES_AT = TILE * WIDTH, ONES_AT = 2 * VALUES_AT, SCALES_AT = ONES_AT + 8 * TILE;
static_assert(SCALES_AT + 128 == TILE_BYTES);

// bf16, as [batch, heads, tokens, WIDTH].
struct Tensor {
  u16* data;
  u64 batch_stride, head_stride, token_stride;

  u16* at(u32 batch, u32 head, u32 token) const {
    return data + batch * batch_stride + head * head_stride + token * token_stride;
  }
};

// Per key-value head. Softmax ignores a shift of all keys, and a factor that moves from a channel
// of the keys to the same one of the queries. So any values are right, and good ones round less.
struct alignas(16) Smoothing {
  float key_mean[WIDTH], query_factor[WIDTH];
};

struct Arguments {
  Tensor q, k, v, out;
  Smoothing* smoothing;
  char* tiles;
  u32 batch, heads, kv_heads, queries, keys;
  float scale;

  u32 group() const { return heads / kv_heads; }
  u32 tiles_of_queries() const { return (queries + TILE - 1) / TILE; }
  u32 tiles_of_keys() const { return (keys + TILE - 1) / TILE; }
  // The key-value head is counted through the batch.
  char* tile(u32 head, u32 place) const {
    return tiles + (u64(head) * tiles_of_keys() + place) * TILE_BYTES;
  }
};

// Where the tensor cores look for a byte of a matrix whose rows have ROW_BYTES.
template <u32 ROW_BYTES> DEVICE u32 place(u32 row, u32 column) {
  return swizzle<ROW_BYTES>(row * ROW_BYTES + column);
}
