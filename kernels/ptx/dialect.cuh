// The keywords of CUDA C++. Outside ptx/, kernels are plain C++17 over these macros and this folder's wrappers,
// and the simulator swaps the folder for its own.
#pragma once

#define DEVICE __device__ __forceinline__
#define DEVICE_OUTLINED static __device__ __noinline__
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

// An entry point; its body sees the parameters as `p`.
#define KERNEL(name, Parameters, threads, resident_blocks)                                                             \
    extern "C" __global__ void __launch_bounds__(threads, resident_blocks) name(const __grid_constant__ Parameters p)

// The planner fills structs of parameters by offset, and says so where it takes each member to be. NVRTC has no
// offsetof, so it is the simulator's compiler, which lays them out alike, that checks those.
#define ASSERT_MEMBER(Struct, member, offset, bytes)                                                                   \
    static_assert(sizeof(static_cast<Struct *>(nullptr)->member) == bytes)
