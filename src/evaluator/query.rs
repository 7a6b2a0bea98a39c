//! Picks a device from a query such as `/gpu:0` or `/ts:opencl:nvidia:1`.

use super::{Device, Devices};
use crate::array::DeviceId;
use crate::error::{Result, bail};

impl Devices {
    pub fn query(&self, query: &str) -> Result<&Device> {
        let lower = query.trim().to_lowercase().replace(' ', "_");
        let is_skipped =
            |segment: &&str| ["job:", "replica:", "task:"].iter().any(|start| segment.starts_with(start));
        let segments: Vec<&str> =
            lower.split('/').filter(|segment| !segment.is_empty() && !is_skipped(segment)).collect();
        let mut words: Vec<&str> = segments.iter().flat_map(|segment| segment.split(':')).collect();
        let index = words.last().and_then(|word| word.parse::<usize>().ok());
        words.truncate(words.len() - usize::from(index.is_some()));
        let index = index.unwrap_or(0);

        let matching =
            |accepts: &dyn Fn(&Device) -> bool| self.ranked().into_iter().filter(|d| accepts(d)).collect();
        let platform = |device: &Device| device.name.split(':').nth(2).unwrap_or("").to_owned();
        let found: Vec<&Device> = match words[..] {
            // These need no look at OpenCL.
            ["ts", "native"] | ["ts", "native", "cpu"] => vec![self.get(DeviceId::HOST)],
            ["cpu"] | ["device", "cpu"] if index == 0 => vec![self.get(DeviceId::HOST)],
            ["default"] if index == 0 => vec![self.best()],
            ["default"] => self.ranked(),
            [kind @ ("cpu" | "gpu")] | ["device", kind @ ("cpu" | "gpu")] => {
                matching(&|device| device.kind.name() == kind)
            }
            ["ts", "opencl"] => matching(&|device| device.id != DeviceId::HOST),
            ["ts", "opencl", part] => {
                let mut found: Vec<_> =
                    matching(&|device| device.id != DeviceId::HOST && platform(device).contains(part));
                // In the order of their names, so that a device's own name picks it.
                found.sort_by_key(|device| (platform(device) != part, device.id.0));
                found
            }
            _ => bail!(
                "\"{query}\" is not a device query such as /gpu:0, /cpu:0 or /ts:opencl; {}",
                self.inventory()
            ),
        };
        let Some(&last) = found.last() else { bail!("no device matches \"{query}\"; {}", self.inventory()) };
        if index >= found.len() {
            let message = format!("\"{query}\" is past the last such device, so {} is used", last.name);
            self.resources.console.warn_once(&format!("device {lower}"), message);
        }
        Ok(found.get(index).copied().unwrap_or(last))
    }

    fn inventory(&self) -> String {
        let names: Vec<String> =
            self.ranked().iter().map(|device| format!("{} ({})", device.name, device.kind.name())).collect();
        let absence = self.opencl_absence().map_or(String::new(), |why| format!(". OpenCL is absent: {why}"));
        format!("the devices are {}{absence}", names.join(", "))
    }
}
