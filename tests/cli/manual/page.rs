//! A page of the manual, parted into its fenced blocks and the prose around them.

use std::path::PathBuf;

use crate::sandbox::project_file;

pub struct Page {
    pub path: PathBuf,
    pub blocks: Vec<Block>,
    pub prose: String,
}

pub struct Block {
    pub line: usize,
    pub language: String,
    pub text: String,
}

impl Page {
    pub fn all() -> Vec<Page> {
        let docs = std::fs::read_dir(project_file("docs")).unwrap().map(|entry| entry.unwrap().path());
        let paths = docs.chain([project_file("README.md").into()]);
        paths.filter(|path| path.extension() == Some("md".as_ref())).map(Page::read).collect()
    }

    pub fn read(path: PathBuf) -> Page {
        let text = std::fs::read_to_string(&path).unwrap();
        let mut page = Page { path, blocks: Vec::new(), prose: String::new() };
        let mut lines = (1..).zip(text.lines());
        while let Some((number, line)) = lines.next() {
            let Some(language) = line.trim_start().strip_prefix("```") else {
                page.prose += &format!("{line}\n");
                continue;
            };
            let inside = lines.by_ref().map(|(_, line)| line).take_while(|line| line.trim() != "```");
            let text = Vec::from_iter(inside).join("\n");
            page.blocks.push(Block { line: number, language: language.into(), text });
        }
        page
    }

    pub fn links(&self) -> impl Iterator<Item = &str> {
        let outside_code = self.prose.split('`').step_by(2);
        outside_code.flat_map(|text| text.split("](").skip(1)).filter_map(|rest| rest.split(')').next())
    }

    /// The name that GitHub gives each heading.
    pub fn anchors(&self) -> impl Iterator<Item = String> {
        self.prose.lines().filter(|line| line.starts_with('#')).map(|heading| {
            let mut anchor = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
            anchor.retain(|c| c.is_alphanumeric() || "-_".contains(c));
            anchor
        })
    }
}
