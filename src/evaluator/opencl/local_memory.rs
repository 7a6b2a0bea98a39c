//! Fits the local memory of a user's kernel to its device: the arrays that it declares, and its `__local` arguments.

use super::launch::Launch;
use crate::error::{Cause, Result};
use crate::graph::LocalMemory;
use crate::plan::Task;
use crate::tuner::{Config, Freedom, Space};

impl Launch {
    fn local_memory(&self, variant: usize) -> Option<&LocalMemory> {
        let Task::Custom(custom) = &*self.step.task else { return None };
        Some(&custom.local_memory[variant])
    }

    /// The bytes of each `__local` argument, at a local size that the kernel's space allows.
    pub fn local_argument_bytes(&self, Config { variant, lws }: Config) -> &[usize] {
        self.local_memory(variant).and_then(|memory| memory.at(lws)).unwrap_or_default()
    }

    /// Keeps a space to the local sizes whose memory fits. `declared` is what the kernel's own arrays take.
    pub fn fit_local_memory(&self, variant: usize, declared: usize, mut space: Space) -> Result<Space> {
        let Some(memory) = self.local_memory(variant) else { return Ok(space) };
        let needs: Vec<_> = match memory {
            LocalMemory::Fixed(bytes) => vec![(space.first_guess(), bytes)],
            LocalMemory::ByLocalSize(table) => {
                table.iter().filter(|(lws, _)| space.allows(*lws)).map(|(lws, bytes)| (*lws, bytes)).collect()
            }
        };
        let total = |bytes: &[usize]| bytes.iter().copied().fold(declared, usize::saturating_add);
        let Some((_, least)) = needs.iter().min_by_key(|(_, bytes)| total(bytes)) else {
            let detail = "run this kernel: its `local_memory` follows from the local size, so give the size \
                          that it requires as `local`";
            return Err(self.device.unfit(Cause::Launch, detail));
        };
        let limits = &self.device.limits;
        // NVIDIA's GPUs have more than they report, but only for arrays that are declared.
        let available = if least.is_empty() { limits.max_static_local_size } else { limits.local_mem_size };
        if total(least) > available {
            let detail = format_args!(
                "give this kernel {} bytes of local memory ({} for `local_memory`, {declared} for its own arrays); \
                 it has {available}",
                total(least),
                total(least) - declared
            );
            return Err(self.device.unfit(Cause::Launch, detail));
        }
        if matches!(memory, LocalMemory::ByLocalSize(_)) && !matches!(space.freedom, Freedom::Only(_)) {
            let fitting = needs.iter().filter(|(_, bytes)| total(bytes) <= available);
            space.listed = Some(fitting.map(|(lws, _)| *lws).collect());
        }
        Ok(space)
    }
}
