// Runs after the kernels of a run that assigns to variables. If a check has failed since the host last looked,
// it copies each variable's old value over its new one. Otherwise it does nothing, so the host need not wait to
// learn which is the case.
//! $parameters   for each variable: its old buffer, its new buffer, and their length in bytes
//! $copies       a call of the function below for each
INLINE void ${kernel}_copy(__global const uchar *old, __global uchar *new_value, ulong len) {
    for (ulong i = get_global_id(0); i < len; i += get_global_size(0)) new_value[i] = old[i];
}

__kernel void $kernel(__global const uint *fault, $parameters) {
    if (fault[0] == 0) return;
    $copies
}
