// All that the kernels ask of a GPU beyond plain C++, threads and barriers. Nothing else is written in PTX, so a
// model of these few functions runs every kernel on a CPU.

#ifdef __CUDACC__

// As many bytes as the launch asked for.
INLINE void* shared_memory() {
  extern __shared__ __align__(16) unsigned char bytes[];
  return bytes;
}

// Of memory that this kernel does not write, so that the load may move ahead of stores.
template <class T>
INLINE T read_only(const T* from) { return __ldg(from); }

// The value of the lane whose number differs from this one's in these bits.
INLINE float exchanged(float value, int bits) { return __shfl_xor_sync(0xffffffff, value, bits); }

// Starts a copy to shared memory, of zeros unless it `is_inside`. Before sm_80, it is done at once.
template <int Bytes>
INLINE void start_copy(void* to, const void* from, bool is_inside) {
#if __CUDA_ARCH__ >= 800
  const unsigned place = __cvta_generic_to_shared(to);
  if constexpr (Bytes == 16)
    asm volatile("{ .reg .pred outside; setp.eq.u32 outside, %2, 0; cp.async.cg.shared.global.L2::128B [%0], [%1], 16, outside; }"
                 :: "r"(place), "l"(from), "r"(unsigned(is_inside)));
  else
    asm volatile("{ .reg .pred outside; setp.eq.u32 outside, %2, 0; cp.async.ca.shared.global [%0], [%1], 4, outside; }"
                 :: "r"(place), "l"(from), "r"(unsigned(is_inside)));
#else
  if constexpr (Bytes == 16) *static_cast<float4*>(to) = is_inside ? __ldg(static_cast<const float4*>(from)) : float4{};
  else *static_cast<float*>(to) = is_inside ? __ldg(static_cast<const float*>(from)) : 0;
#endif
}

INLINE void end_group_of_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;");
#endif
}

// For this thread's groups of copies, except the latest few.
template <int Except>
INLINE void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(Except) : "memory");
#endif
}

// The rest need sm_80. Two bfloat16 values share a register, the first in its lower half.

INLINE unsigned rounded_pair(float first, float second) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

// Four 8 x 8 matrices, for a whole warp. Lane 8 m + i points to row i of matrix m. Of each matrix, or of its
// transpose, lane 4 i + j gets row i's values 2 j and 2 j + 1.
template <bool Transposed>
INLINE void load_matrices(unsigned (&pairs)[4], const Half* row) {
  const unsigned place = __cvta_generic_to_shared(row);
  if constexpr (Transposed)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                 : "r"(place));
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                 : "r"(place));
}

// sums (16 x 8) += left (16 x 16) times right (16 x 8), for a whole warp. The operands are 8 x 8 matrices whose rows
// run along the terms: left's upper and lower for the first eight terms, then for the others; right's likewise.
// Lane 4 i + j has the sums in columns 2 j and 2 j + 1, of row i and then of row i + 8.
INLINE void multiply_matrices(float (&sums)[4], const unsigned (&left)[4], unsigned right_first, unsigned right_second) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
               : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right_first), "r"(right_second));
}

#endif
