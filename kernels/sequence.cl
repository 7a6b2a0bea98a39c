// The steps of a sequence are its *stages*. Each has a range of the groups, as a bundle's member does, and they wait
// until all groups of the stage before have ended. NVIDIA's GPUs start groups in the order of their ids, as CUB's scans
// also assume. So those that a group waits for have started, however few fit the device at once.
#ifdef IS_NVIDIA

// The counts of ended groups follow the fault record, each in a cache line of its own. Between launches they are 0.
INLINE __global uint *ended_groups(__global uint *fault, uint stage) { return fault + $COUNT_PITCH * (stage + 1); }

INLINE WorkItem in_stage(WorkItem item, __global uint *fault, uint stage, uint groups_before) {
    item.ended = ended_groups(fault, stage - 1);
    item.awaited = groups_before;
    return item;
}

INLINE WorkItem after_writers(WorkItem item) {
    item.follows_writers = true;
    return item;
}

// An acquire empties the first-level cache, so only the last load is one. After many seconds, it fails the launch.
INLINE void await_earlier_stage(const WorkItem item) {
    if (item.awaited == 0) return;
    if (get_local_id(0) == 0) {
        uint ended;
        for (uint polls = 0;; polls++) {
            asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(ended) : "l"(item.ended) : "memory");
            if (ended == item.awaited) break;
            if (polls == 1 << 26) asm volatile("trap;");
        }
        asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(ended) : "l"(item.ended) : "memory");
    }
    barrier(CLK_GLOBAL_MEM_FENCE);
}

INLINE void end_stage(__global uint *fault, uint stage) {
    barrier(CLK_GLOBAL_MEM_FENCE);
    if (get_local_id(0) == 0) asm volatile("red.release.gpu.global.add.u32 [%0], 1;" :: "l"(ended_groups(fault, stage)) : "memory");
}

// Once all groups of the last stage are past their wait, the counts can be cleared. The last item is the least busy.
INLINE void end_sequence(__global uint *fault, uint last_stage, uint groups) {
    if (get_local_id(0) == get_local_size(0) - 1 && atomic_inc(ended_groups(fault, last_stage)) == groups - 1)
        for (uint stage = 0; stage <= last_stage; stage++) *ended_groups(fault, stage) = 0;
}

// `sharers` items ask for these bytes together, while their group waits anyway. OpenCL's own `prefetch` does nothing here.
INLINE void prefetch_to_l2(__global const void *start, uint bytes, uint sharer, uint sharers) {
    for (uint offset = 64 * sharer; offset < bytes; offset += 64 * sharers)
        asm volatile("prefetch.global.L2 [%0];" :: "l"((__global const uchar *)start + offset));
}

#else
INLINE void await_earlier_stage(const WorkItem item) {}
INLINE void prefetch_to_l2(__global const void *start, uint bytes, uint sharer, uint sharers) {}
#endif
