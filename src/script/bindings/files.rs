//! `load` and `save`, which choose a format by the file's extension. They hand the text formats to `tables`,
//! and the others to `binary_files`.

use std::path::PathBuf;

use rhai::Dynamic;

use super::json::from_json;
use super::{binary_files, tables};
use crate::error::{Error, Result, bail};
use crate::io::{DataFile, Format, gguf_metadata, matching_paths};
use crate::script::engine::call::Call;
use crate::script::engine::declaration::{Function, plain};

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    plain("load(path, #{format, dtype, header, delimiter, decimal, skip, encoding, name})",
        "Reads a .npy, .png, .jpg or IDX file as a tensor, a .npz, .safetensors or .gguf file as a map, a .json \
         file as plain values, a .jsonl file as an array of those, or a .csv, .tsv, .txt or .dat table of numbers \
         as a float32 matrix without its header. \
         `header`, `delimiter`, `decimal` and `skip` are for tables, and `encoding` for .json \
         too. A float `dtype` leaves an archive's integers as they are. A .safetensors.index.json file gives \
         all its shards as one map, and a .wav file `#{samples, rate}`. `format`, such as \"npy\", overrides the \
         extension. The path \"-\" is standard input, which is CSV by default.",
        r#"write_text("t.csv", "a,b\n1,2\n"); load("t.csv") => [[1.0, 2.0]]"#,
        load),
    plain("save(path, value, #{format, columns})",
        "Evaluates a value, and writes it in any format that `load` reads but .gguf; .npz and .safetensors \
         take a map, and .wav takes `#{samples, rate}`. `columns` names a matrix's columns, or picks and orders a map's. \
         `format`, such as \"npy\", overrides the extension. The path \"-\" is standard output, which is CSV by default.",
        r#"save("t.npy", eye(2)); load("t.npy")[0] => [1.0, 0.0]"#,
        save),
    plain("metadata(path)",
        "A map of what a .gguf file, a .safetensors file or an index of those says of itself. It reads no tensor.",
        r#"let v = variable(1); save_variables("v.safetensors"); metadata("v.safetensors")["tensorsh.checkpoint"] => "1""#,
        metadata),
    plain("file_exists(path)",
        "Whether there is a file or folder of this name.",
        r#"write_text("t.txt", "hi"); file_exists("t.txt") => true"#,
        file_exists),
    plain("mkdir(path)",
        "Makes a folder, and those above it that are missing. One that exists is left as it is.",
        r#"mkdir("out/plots"); file_exists("out/plots") => true"#,
        mkdir),
    plain("chdir(path)",
        "Changes the working folder. Imports and `script_dir` still start from the script.",
        r#"mkdir("out"); chdir("out"); write_text("t.txt", ""); chdir(".."); file_exists("out/t.txt") => true"#,
        chdir),
    plain("glob(pattern)",
        "The sorted paths that match a pattern. `*` stands for any part of a name, `?` for one character, `[a-z]` \
         for one of those, and `**` for any folders. None of them matches the dot that starts a hidden name.",
        r#"write_text("b.log", ""); write_text("a.log", ""); glob("*.log") => ["a.log", "b.log"]"#,
        |c| matching_paths(&c.get::<String>("pattern")?, &c.runtime().console).map(Dynamic::from_iter)),
    plain("script_dir()",
        "The folder of the calling script, to find files beside it. Other paths start from the working \
         folder.",
        r#"type_of(script_dir()) => "string""#,
        |c| Ok(script_dir(c).display().to_string().into())),
];

pub fn script_dir(c: &Call) -> PathBuf {
    let context = c.context();
    let file = c.env.sources.file_at(context.call_position(), context.call_source().unwrap_or(""));
    let folder = c.env.sources.folder_of(&file);
    if folder.as_os_str().is_empty() { ".".into() } else { folder }
}

/// The argument `path`, as something to read.
pub fn input(c: &Call) -> Result<DataFile> {
    Ok(DataFile::input(&c.get::<PathBuf>("path")?, &c.runtime().console))
}

/// The argument `path`, as something to write.
pub fn output(c: &Call) -> Result<DataFile> {
    Ok(DataFile::output(&c.get::<PathBuf>("path")?, &c.runtime().console))
}

fn in_chosen_format(c: &Call, file: DataFile) -> Result<DataFile> {
    match c.optional::<String>("format")? {
        Some(format) => file.with_format(&format),
        None => Ok(file),
    }
}

fn file_exists(c: &Call) -> Result<Dynamic> {
    let path: PathBuf = c.get("path")?;
    path.try_exists().map(Dynamic::from).map_err(|error| Error::file(&path, error))
}

fn mkdir(c: &Call) -> Result<Dynamic> {
    let path: PathBuf = c.get("path")?;
    std::fs::create_dir_all(&path).map(Dynamic::from).map_err(|error| Error::file(&path, error))
}

fn chdir(c: &Call) -> Result<Dynamic> {
    let path: PathBuf = c.get("path")?;
    std::env::set_current_dir(&path).map(Dynamic::from).map_err(|error| Error::file(&path, error))
}

fn load(c: &Call) -> Result<Dynamic> {
    let file = in_chosen_format(c, input(c)?)?;
    // An index of shards is JSON too.
    if file.is_text() && !matches!(file.binary_format(), Some(Format::Archive(_))) {
        return tables::load(c, &file);
    }
    tables::refuse_options(c, tables::LOAD_OPTIONS)?;
    if c.optional::<String>("encoding")?.is_some() {
        bail!("the option `encoding` is only for .csv, .tsv, .txt, .dat and .json files");
    }
    binary_files::load(c, &file, file.binary_format().ok_or_else(|| file.unknown_format())?)
}

fn save(c: &Call) -> Result<Dynamic> {
    let file = in_chosen_format(c, output(c)?)?;
    if file.is_text() {
        return tables::save(c, &file).map(Dynamic::from);
    }
    tables::refuse_options(c, tables::SAVE_OPTIONS)?;
    binary_files::save(c, &file, file.binary_format().ok_or_else(|| file.unknown_format())?)
        .map(Dynamic::from)
}

fn metadata(c: &Call) -> Result<Dynamic> {
    let file = DataFile::at(&c.get::<PathBuf>("path")?);
    let metadata = match file.binary_format() {
        Some(Format::Archive(format)) => format.metadata(&file)?,
        Some(Format::Gguf) => gguf_metadata(&file.path)?,
        _ => return Err(file.error("this kind of file has no metadata; a .safetensors file has, or a .gguf")),
    };
    Ok(from_json(metadata, &Dynamic::UNIT))
}
