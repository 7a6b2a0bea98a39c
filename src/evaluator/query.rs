//! Picks a device from a user's query, such as `/gpu:0` or `/ts:opencl:nvidia:1`, in TensorStream's syntax.

use super::{Device, Devices};
use crate::array::DeviceId;
use crate::error::{Result, bail};

/// Parts of TensorFlow's device names that mean nothing in one process.
const IGNORED_SEGMENTS: [&str; 3] = ["job:", "replica:", "task:"];

impl Devices {
    pub fn query(&self, query: &str) -> Result<&Device> {
        let normal = query.trim().to_lowercase().replace(' ', "_");
        let (words, index) = parse(&normal);
        let Some(found) = self.matching(&words, index) else {
            let inventory = self.inventory();
            bail!("\"{query}\" is not a device query such as /gpu:0, /cpu:0 or /ts:opencl; {inventory}")
        };
        if let Some(device) = found.get(index) {
            return Ok(device);
        }
        let Some(last) = found.last() else { bail!("no device matches \"{query}\"; {}", self.inventory()) };
        let message = format!("\"{query}\" is past the last such device, so {} is used", last.name);
        self.resources.console.warn_once(&format!("device {normal}"), message);
        Ok(last)
    }

    /// `None` if the words are no query.
    fn matching(&self, words: &[&str], index: usize) -> Option<Vec<&Device>> {
        let ranked = || self.ranked().into_iter();
        let opencl = || ranked().filter(|device| device.id != DeviceId::HOST);
        Some(match words {
            // These two need no look at OpenCL.
            ["ts", "native"] | ["ts", "native", "cpu"] => vec![self.get(DeviceId::HOST)],
            ["cpu"] | ["device", "cpu"] if index == 0 => vec![self.get(DeviceId::HOST)],
            ["default"] if index == 0 => vec![self.best()],
            ["default"] => self.ranked(),
            [kind @ ("cpu" | "gpu")] | ["device", kind @ ("cpu" | "gpu")] => {
                ranked().filter(|device| device.kind.name() == *kind).collect()
            }
            ["ts", "opencl"] => opencl().collect(),
            ["ts", "opencl", part] => {
                let mut found: Vec<_> = opencl().filter(|device| platform(device).contains(part)).collect();
                // In the order of their names, so that a device's own name picks it.
                found.sort_by_key(|device| (platform(device) != *part, device.id.0));
                found
            }
            _ => return None,
        })
    }

    fn inventory(&self) -> String {
        let describe = |device: &Device| format!("{} ({})", device.name, device.kind.name());
        let names: Vec<String> = self.ranked().into_iter().map(describe).collect();
        let mut lines = vec![format!("the devices are {}", names.join(", "))];
        lines.extend(self.opencl_problems());
        lines.join("\n")
    }
}

/// A query's words, and the index at their end.
fn parse(query: &str) -> (Vec<&str>, usize) {
    let is_ignored = |segment: &str| IGNORED_SEGMENTS.iter().any(|start| segment.starts_with(start));
    let segments = query.split('/').filter(|segment| !segment.is_empty() && !is_ignored(segment));
    let mut words: Vec<&str> = segments.flat_map(|segment| segment.split(':')).collect();
    let index = words.last().and_then(|word| word.parse().ok());
    if index.is_some() {
        words.pop();
    }
    (words, index.unwrap_or(0))
}

fn platform(device: &Device) -> &str {
    device.name.split(':').nth(2).unwrap_or("")
}
