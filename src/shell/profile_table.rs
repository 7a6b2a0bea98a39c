//! The table that `:profile` prints: a row for each distinct kernel, slowest first, cut to fit the screen.

use std::cmp::Reverse;
use std::path::Path;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Shell;
use super::tables::{duration, lay_out, or_blank};
use crate::console::Table;
use crate::session::StepReport;

/// The lines of the screen that the table leaves for the command, the totals and the next prompt.
const OTHER_LINES: usize = 5;
/// Where the output is no terminal.
const USUAL_SCREEN_LINES: usize = 24;

/// The runs of one kernel at one shape, as in the equal layers of a network.
pub struct Group<'a>(pub Vec<&'a StepReport>);

/// In the order of their first runs.
pub fn group_by_kernel(reports: &[StepReport]) -> Vec<Group<'_>> {
    let mut positions = FxHashMap::default();
    let mut groups: Vec<Group> = Vec::new();
    for report in reports {
        let position = *positions.entry((report.device, report.fingerprint)).or_insert(groups.len());
        if position == groups.len() {
            groups.push(Group(Vec::new()));
        }
        groups[position].0.push(report);
    }
    groups
}

impl Group<'_> {
    fn time(&self) -> Duration {
        self.0.iter().map(|run| run.time).sum()
    }

    /// The first line that built it, with no folder, and how many other lines did.
    fn source(&self) -> String {
        let Some(first) = &self.0[0].origin else { return String::new() };
        let file = Path::new(&*first.file).file_name().unwrap_or_default().display();
        let lines: FxHashSet<_> = self.0.iter().map(|run| &run.origin).collect();
        match lines.len() - 1 {
            0 => format!("{file}:{}", first.line),
            others => format!("{file}:{} +{others}", first.line),
        }
    }

    /// Billions of units a second, given the units of one run.
    fn rate(&self, units: usize) -> String {
        format!("{:.1}", units as f64 * self.0.len() as f64 / self.time().as_nanos().max(1) as f64)
    }
}

pub fn print(shell: &Shell, reports: &[StepReport], compiling: Duration, shows_all: bool) {
    let mut groups = group_by_kernel(reports);
    groups.sort_by_cached_key(|group| Reverse(group.time()));
    let total: Duration = groups.iter().map(Group::time).sum();
    let mut devices: Vec<_> = reports.iter().map(|report| report.device).collect();
    devices.sort_by_key(|device| device.0);
    devices.dedup();

    let share =
        |time: Duration| format!("{:.0}%", 100.0 * time.as_secs_f64() / total.as_secs_f64().max(1e-9));
    let row = |group: &Group| {
        let first = group.0[0];
        let mut name = format!("{} ({})", first.name, first.kind);
        if devices.len() > 1 {
            name += &format!(" on {}", shell.runtime.device_name(first.device));
        }
        [
            name,
            group.source(),
            group.0.len().to_string(),
            duration(group.time()),
            share(group.time()),
            group.rate(first.bytes),
            or_blank(first.flops.map(|flops| group.rate(flops))),
        ]
    };
    let screen = shell.screen();
    let header = ["kernel", "source", "runs", "time", "share", "GB/s", "GFLOP/s"];
    let render = |count: usize| lay_out(&Table::new(header, groups[..count].iter().map(row)), screen);

    let mut shown = groups.len();
    if !shows_all {
        let max_lines =
            screen.size.map_or(USUAL_SCREEN_LINES, |[_, lines]| lines).saturating_sub(OTHER_LINES);
        shown = shown.min(max_lines.max(1));
        // A row takes several lines where its cells wrap.
        while shown > 1 && render(shown).lines().count() > max_lines {
            shown -= 1;
        }
    }
    shell.print_table(header, groups[..shown].iter().map(row));
    if let hidden @ [_, ..] = &groups[shown..] {
        let time = hidden.iter().map(Group::time).sum();
        let count = hidden.len();
        shell.print(format_args!("{count} more take {}; `:profile --all` lists them", share(time)));
    }
    let place = match devices[..] {
        [only] => format!(" on {}", shell.runtime.device_name(only)),
        _ => String::new(),
    };
    let launches = if reports.len() == 1 { "launch" } else { "launches" };
    shell.print(format_args!("{} in {} {launches}{place}", duration(total), reports.len()));
    shell.print(format_args!("{} spent planning and compiling", duration(compiling)));
}
