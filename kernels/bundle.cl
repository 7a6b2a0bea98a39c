//! $parameters  all the members' buffers, scalars and extents
//! $dispatch    an `if` for each member, which calls it for the groups that are its own
// Several kernels in one launch. Each has its own range of groups.
INLINE void ${kernel}_work($parameters, const WorkItem item, __local ulong4 *smem) {
    $dispatch
}
