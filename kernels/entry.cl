//! The entry point of a generated kernel. It declares the local memory, which only an entry point may do,
//! and calls the device function that does one work-item's share.
//!
//! $function     that function, named `${kernel}_work`, and any that it calls
//! $attribute    the required group size, if there is one
//! $parameters   the buffers, the scalars, and the fault record if a check may fail
//! $arguments    their names
//! $smem_array   the declaration of the local memory, if any is needed
//! $smem         its name, or 0
$function

__kernel ${attribute}void $kernel($parameters) {
    $smem_array
    ${kernel}_work($arguments, this_item(), $smem);
}
